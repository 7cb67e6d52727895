import copy

import pytest
import torch
from replay_tools import changed, noise, spy, state, tiny, two_tasks, weights
from torch.nn import functional as F

from everlearn.core.errors import InputError
from everlearn.optim.gradients import gradients, trainable


def stream_grads(learner):
    batch = noise([2, 3, 2, 3])
    return gradients(F.cross_entropy(learner.net(batch.images), batch.labels), trainable(learner))


@pytest.mark.parametrize("norm", ["bn", "brn"])
def test_selection_leaves_all_state_unchanged(norm):
    learner = tiny("mir", model={"norm": norm}, replay_size=3)
    grads = stream_grads(learner)
    before = state(learner)
    assert len(learner.most_interfered(noise([0, 1] * 4), grads)) == 3
    assert not changed(before, state(learner))


def test_it_picks_the_largest_rises_in_loss():
    learner, candidates = tiny("mir", replay_size=3), noise([0, 1, 2, 3] * 2)
    grads = stream_grads(learner)
    net = copy.deepcopy(learner.net)
    with torch.no_grad():
        rise = -F.cross_entropy(net(candidates.images), candidates.labels, reduction="none")
        for weight, grad in zip(net.parameters(), grads, strict=True):
            weight -= 0.03 * grad
        rise += F.cross_entropy(net(candidates.images), candidates.labels, reduction="none")
    chosen = learner.most_interfered(candidates, grads)
    assert torch.equal(chosen.images, candidates.images[rise.argsort(descending=True)[:3]])


def test_with_no_spare_candidates_the_update_is_ers():
    settings = {"updates": 1, "replay_size": 5}
    mir, er = (
        tiny("mir", "task-free", candidates=5, **settings),
        tiny("er", "task-free", **settings),
    )
    for learner in (mir, er):
        learner.memory.add(noise([0, 1] * 6))
        learner.observe(noise([2, 3] * 3))
    torch.testing.assert_close(weights(mir.net), weights(er.net), atol=1e-4, rtol=0)


@pytest.mark.parametrize("memory", [{"memory_size": 14}, {"memory_per_task": 7}])
def test_candidates_come_from_earlier_tasks_and_are_augmented_once(memory):
    learner = tiny("mir", updates=1, replay_size=2, **memory)
    two_tasks(learner)
    draws, views = spy(learner.memory, "draw"), spy(learner.augment, "forward")
    learner.observe(noise([2, 3], 1))
    assert set(draws[0][1].labels.tolist()) == {0, 1}
    assert len(views) == 1
    assert len(learner.memory) == 14


@pytest.mark.parametrize(
    ("scenario", "settings", "message"),
    [
        ("class-incremental", {"replay_size": 51}, "at least method.replay_size"),
        ("class-incremental", {"memory_size": 9, "memory_per_task": 3}, "not both"),
        ("task-free", {"memory_per_task": 3}, "Set method.memory_size"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(scenario, settings, message):
    with pytest.raises(InputError, match=message):
        tiny("mir", scenario, **settings)
