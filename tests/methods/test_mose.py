import math

import pytest
import torch
from replay_tools import noise, spy, tiny, two_tasks


def test_reverse_distillation_trains_the_deepest_expert_only():
    learner = tiny("mose")
    features = learner.net.experts(noise([0, 1, 0]).images)
    assert [tuple(expert.shape) for expert in features] == [(3, 32)] * 4
    learner.reverse_distillation(features).backward()
    reached = {name for name, weight in learner.net.named_parameters() if weight.grad is not None}
    assert {name.split(".")[0] for name in reached} == {"trunk", "student"}
    assert learner.net.trunk.blocks[-1].second.conv.weight.grad.any()


def test_each_distance_is_one_norm_over_the_batch():
    learner = tiny("mose")
    features = learner.net.experts(noise([0, 1, 0]).images)
    doubled = learner.reverse_distillation([expert.repeat(2, 1) for expert in features])
    torch.testing.assert_close(doubled, 2**0.5 * learner.reverse_distillation(features))


@pytest.mark.parametrize(("task", "new", "fresh", "old"), [(1, 32, 10, 28), (9, 32, 6, 58)])
def test_the_two_sets_of_a_step(task, new, fresh, old):
    learner, labels = tiny("mose", tasks=(2,) * 10), [2 * task, 2 * task + 1]
    learner.remember(noise([0, 1] * 40, 0))
    assert [*map(len, learner.training_sets(noise([0, 1] * 5, 0)))] == [74, 0]
    learner.end_task(0)
    learner.remember(noise(labels * 20, task))
    current, balanced = learner.training_sets(noise(labels * 5, task))
    assert (current.labels >= 2).tolist() == [True] * new
    assert (balanced.labels >= 2).tolist() == [True] * fresh + [False] * old


def test_new_images_compete_within_their_task_and_the_balanced_set_with_all():
    learner = tiny("mose", replay_size=8)
    two_tasks(learner)
    for head in learner.net.heads:
        head.weight.data.zero_()
        head.bias.data.zero_()
    passes = spy(learner.net, "experts")
    loss = learner.observe(noise([2, 3], 1))["labels"]
    assert loss.item() == pytest.approx(4 * (math.log(2) + 2 * math.log(4)))
    assert [len(arguments[0]) for arguments, _ in passes] == [4 * (4 + 8)]
