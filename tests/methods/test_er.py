"""ER, and the edge cases that it shares with the other methods that replay."""

import copy

import pytest
import torch
from replay_tools import noise, spy, tiny, two_tasks, weights
from torch.nn import functional as F

from everlearn.core.layout import Layout
from everlearn.methods.registry import build_learner

FAMILY = ["er", "mir", "mer", "der", "derpp", "er-ace", "er-mkd", "dualnet"]


def test_a_step_descends_the_sum_of_two_means_from_separate_passes():
    learner = tiny("er", "task-free", updates=1, augment=False, lr=0.1)
    old, new = noise([0, 1, 0]), noise([2, 3, 2, 3, 2])
    learner.observe(old)
    net = copy.deepcopy(learner.net)
    sum(F.cross_entropy(net(each.images), each.labels) for each in (new, old)).backward()
    torch.optim.SGD(net.parameters(), 0.1).step()
    learner.observe(new)
    torch.testing.assert_close(weights(learner.net), weights(net), atol=1e-3, rtol=0)


def test_as_one_batch_a_step_descends_one_mean_from_one_pass():
    learner = tiny("er", "task-free", updates=1, augment=False, lr=0.1, one_batch=True)
    old, new = noise([0, 1, 0]), noise([2, 3, 2, 3, 2])
    learner.observe(old)
    net = copy.deepcopy(learner.net)
    logits = net(torch.cat([new.images, old.images]))
    F.cross_entropy(logits, torch.cat([new.labels, old.labels])).backward()
    torch.optim.SGD(net.parameters(), 0.1).step()
    learner.observe(new)
    torch.testing.assert_close(weights(learner.net), weights(net), atol=1e-3, rtol=0)


def test_a_batch_is_stored_once_unaugmented_and_after_its_updates():
    learner = tiny("er", "task-free", updates=3)
    draws = spy(learner.memory, "sample")
    batch = noise([0, 1, 2, 3])
    learner.observe(batch)
    assert learner.memory.seen.value == 4
    assert torch.equal(learner.memory.images[:4], batch.images)
    learner.observe(noise([0, 1]))
    assert [len(past) for _, past in draws] == [0, 0, 0, 4, 4, 4]


def test_the_reservoir_counts_images_across_tasks():
    learner = tiny("er", memory_size=5, updates=1)
    two_tasks(learner)
    assert (learner.memory.seen.value, len(learner.memory)) == (18, 5)


def test_a_balanced_memory_gives_a_rare_class_its_share():
    learner = tiny("er", "task-free", memory_size=6, updates=1, balanced=True)
    learner.observe(noise([0] * 27 + [1] * 3))
    assert learner.memory.sample(6).labels.bincount().tolist() == [3, 3]


def test_a_replayed_image_trains_its_own_head():
    learner = tiny("er", "task-incremental", tasks=(2, 2, 2), updates=1)
    learner.observe(noise([0, 1, 1], 0))
    before = learner.net.head.bias.detach().clone()
    learner.observe(noise([4, 5, 5], 2))
    assert (learner.net.head.bias != before).tolist() == [True, True, False, False, True, True]


@pytest.mark.parametrize("name", FAMILY)
@pytest.mark.parametrize("memory_size", [0, 1, 5])
def test_single_images_of_an_odd_size_with_hardly_any_memory(name, memory_size):
    learner = tiny(name, "task-free", size=9, memory_size=memory_size, updates=1)
    for label in range(3):
        losses = learner.observe(noise([label], size=9))
        assert all(loss.isfinite() for loss in losses.values())
    assert len(learner.memory) == min(memory_size, 3)
    assert learner(noise([0], size=9).images).isfinite().all()


@pytest.mark.parametrize("name", FAMILY)
def test_outputs_added_later_are_trained(name):
    learner = build_learner(name, method={"updates": 1}, model={"width": 4}, image_size=16)
    assert learner(noise([0]).images).shape == (1, 0)
    sizes = ()
    for task, size in enumerate([2, 0, 1, 3]):
        sizes += (size,)
        learner.grow(Layout(sizes))
        before = learner.net.head.weight.detach().clone()
        learner.observe(noise([0, sum(sizes) - 1], task))
        learner.end_task(task)
        assert not torch.equal(learner.net.head.weight[-1], before[-1])
    assert learner.inspect(noise([0]).images)["embedding"].shape == (1, 32)
