import copy

import pytest
import torch
from replay_tools import noise, spy, tiny, two_tasks, weights
from torch.nn import functional as F


def test_stored_labels_decide_predictions_but_never_enter_the_loss():
    learner, images = tiny("icarl"), noise([0, 1, 2]).images
    two_tasks(learner)
    permuted = copy.deepcopy(learner)
    permuted.memory.labels[:12] = 1 - permuted.memory.labels[:12]
    losses = [each.observe(noise([2, 3], 1)) for each in (learner, permuted)]
    torch.testing.assert_close(*losses, rtol=0, atol=0)
    torch.testing.assert_close(weights(learner.net), weights(permuted.net), rtol=0, atol=0)
    torch.testing.assert_close(learner(images)[:, [1, 0, 2, 3]], permuted(images))
    assert not torch.allclose(learner(images), permuted(images))


def test_the_targets_are_the_teachers_for_old_classes_and_labels_for_new_ones():
    learner, batch = tiny("icarl", tasks=(2, 2, 2), replay_size=3), noise([2, 3], 1)
    learner.observe(noise([0, 1] * 3, 0))
    learner.end_task(0)
    teacher = copy.deepcopy(learner.net)
    learner.observe(noise([2, 3] * 9, 1))
    student, draws = copy.deepcopy(learner.net), spy(learner.memory, "draw")
    loss = learner.observe(batch)["outputs"]
    past = draws[0][1]
    assert len(past) == 3 and past.labels.max() < 2
    images = torch.cat([batch.images, past.images])
    targets = torch.cat([teacher(images)[:, :2].sigmoid(), torch.eye(5, 2)], 1)
    expected = F.binary_cross_entropy(student(images)[:, :4].sigmoid(), targets, reduction="sum")
    assert loss.item() == pytest.approx(expected.item() / 5, rel=1e-4)
