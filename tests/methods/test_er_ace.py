import math

import pytest
import torch
from replay_tools import noise, spy, tiny

from everlearn.methods.er_ace import CosineHead


def test_the_stream_loss_leaves_out_classes_seen_but_absent_in_any_order():
    learner = tiny("er-ace", "task-free", tasks=(6,), memory_size=0)
    learner.observe(noise([5, 1]))
    batch = noise([0, 3])
    before = learner.net.head.weight.detach().clone()
    learner.observe(batch)
    moved = (learner.net.head.weight != before).any(1)
    assert moved.tolist() == [True, False, True, True, True, False]
    assert learner.stream_loss(torch.zeros(2, 6), batch).item() == pytest.approx(math.log(4))


def test_replayed_images_compete_with_every_class():
    learner = tiny("er-ace", cosine_scale=1e-9)  # all logits are then zero
    learner.observe(noise([0, 1], 0))
    losses = learner.observe(noise([2, 3], 1))
    assert losses["stream"].item() == pytest.approx(math.log(2))
    assert losses["replay"].item() == pytest.approx(math.log(4))


def test_stream_images_are_augmented_for_the_step_but_not_for_the_memory():
    learner, batch = tiny("er-ace"), noise([0, 1, 0, 1], 0)
    shown = spy(learner.net, "encode")
    learner.observe(batch)
    assert not torch.equal(shown[0][0][0], batch.images)
    assert torch.equal(learner.memory.images[:4], batch.images)


def test_logits_are_scaled_cosines():
    head = CosineHead(2, seed=0, scale=10)
    head.grow(2)
    head.weight.data = torch.tensor([[5.0, 0.0], [0.0, -0.1]])
    torch.testing.assert_close(head(torch.tensor([[3.0, 4.0]])), torch.tensor([[6.0, -8.0]]))
