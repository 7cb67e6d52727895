from dataclasses import replace

import pytest
import torch
from small_learners import changed, copy_state, easy_batch, flat_weights, learn, small, tiny_encoder

from everlearn.core.errors import InputError
from everlearn.core.layout import Layout


def test_nothing_is_forgotten_even_with_foreign_images_in_the_stream():
    learner, images = small("independent", "blurry"), easy_batch(0, 9).images
    learn(learner, 0)
    before, logits = copy_state(learner.net), learner(images, 0)
    learner.observe(replace(easy_batch(0), task=1))
    learn(learner, 1)
    assert torch.equal(learner(images, 0), logits)
    assert {name.split(".")[1] for name in changed(learner.net, before)} == {"1"}


@pytest.mark.parametrize("phase", ["pretrain", "online"])
def test_later_networks_start_from_the_first_only_after_pretraining(phase):
    learner = small("independent", tasks=1)
    learner.observe(easy_batch(0, phase=phase))
    learner.end_task(0)
    learner.grow(Layout((2, 2)))
    learner.step = lambda losses: losses
    learner.observe(easy_batch(1))
    same = torch.equal(flat_weights(learner.net[0]), flat_weights(learner.net[1]))
    assert same == (phase == "pretrain")


def test_the_first_network_is_copied_once_a_task():
    learner = small("independent")
    learner.observe(easy_batch(0, phase="pretrain"))
    learner.observe(easy_batch(1))
    trained = flat_weights(learner.net[1])
    learner.step = lambda losses: losses
    learner.observe(easy_batch(1, 1))
    assert torch.equal(flat_weights(learner.net[1]), trained)


def test_without_a_task_each_class_is_scored_by_its_own_network():
    learner, images = small("independent"), easy_batch(0).images
    own = [learner(images, task)[:, 2 * task : 2 * task + 2] for task in range(3)]
    assert torch.equal(learner(images), torch.cat(own, 1))
    with pytest.raises(InputError, match="no task 3"):
        learner(images, 3)


@pytest.mark.parametrize(("trained", "encoders"), [(False, 1), (True, 2)])
def test_only_a_frozen_encoder_is_shared(tmp_path, trained, encoders):
    model = {**tiny_encoder(tmp_path), "train_encoder": trained}
    learner = small("independent", tasks=2, model=model, size=32)
    assert sum(network.encoder is not None for network in learner.net.of_task) == encoders
    before = copy_state(learner.net)
    learn(learner, 1, 1)
    assert {name.split(".")[1] for name in changed(learner.net, before)} == {"1"}
