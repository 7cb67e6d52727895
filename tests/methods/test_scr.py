import copy

import pytest
import torch
from replay_tools import changed, noise, spy, tiny, two_tasks, weights

from everlearn.losses.contrastive import supervised_contrastive


def test_the_first_batch_only_enters_the_memory():
    learner = tiny("scr")
    before = weights(learner)
    assert learner.observe(noise([0, 1], 0)) == {}
    assert not changed(before, weights(learner))
    assert learner.stored_images() == 2


def test_the_loss_compares_plain_and_augmented_views_of_stream_and_memory():
    learner, batch = tiny("scr", replay_size=5), noise([2, 3], 1)
    two_tasks(learner)
    net = copy.deepcopy(learner.net)
    draws, views = spy(learner.memory, "sample"), spy(learner.augment, "forward")
    loss = learner.observe(batch)["contrastive"]
    past, (((plain,), augmented),) = draws[0][1], views
    assert torch.equal(plain, torch.cat([past.images, batch.images]))
    features = torch.cat([net.features_groups(images)[0] for images in (plain, augmented)])
    labels = torch.cat([past.labels, batch.labels] * 2)
    expected = supervised_contrastive(net.projector(features), labels, 0.1)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-3)
    moved = changed(weights(net), weights(learner.net))
    assert {name.split(".")[0] for name in moved} == {"trunk", "projector"}


def test_the_projection_has_no_part_in_predictions():
    learner, images = tiny("scr"), noise([0, 1]).images
    two_tasks(learner)
    other = copy.deepcopy(learner)
    for weight in other.net.projector.parameters():
        weight.data.neg_()
    assert torch.equal(other(images), learner(images))
