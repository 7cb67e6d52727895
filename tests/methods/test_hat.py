import math

import pytest
import torch
from small_learners import easy_batch, learn, small

from everlearn.core.errors import InputError
from everlearn.methods.hat import annealed, compensation


def saturated(**settings):
    """Gates that are exactly 0 or 1 at full slope."""
    hat = small("hat", **settings)
    hat.net.embeddings.data = 6 * hat.net.embeddings.data.sign()
    return hat


def test_its_size_at_the_papers_width():
    hat = small("hat", tasks=5, model={"width": 64}, size=32)
    layers = 3_136 + 73_856 + 131_328 + 2_099_200 + 4_196_352
    assert sum(weight.numel() for weight in hat.parameters()) == layers + 20_490 + 5 * 4_544


def test_with_saturated_gates_old_logits_survive_later_tasks():
    hat, images = saturated(updates=2), easy_batch(0, 9).images
    learn(hat, 0)
    logits, weights = hat(images, 0), [layer.weight.clone() for layer in hat.net.layers]
    learn(hat, 1)
    learn(hat, 2)
    assert torch.equal(hat(images, 0), logits)
    for layer, before in zip(hat.net.layers, weights, strict=True):
        assert not torch.equal(layer.weight, before)


def test_the_mask_accumulates_over_tasks():
    hat = saturated()
    hat.end_task(0)
    hat.end_task(1)
    assert torch.equal(hat.used.bool(), (hat.net.embeddings[:2] > 0).any(0))


def test_a_weight_is_held_only_if_both_its_units_are_used():
    net = small("hat", model={"width": 2}).net
    used = torch.zeros(sum(net.units))
    used[:6] = torch.tensor([1, 0.25, 1, 0, 0.5, 1])
    first, first_bias, second, second_bias, *_ = net.freedom(used)
    assert first.flatten(1).tolist() == [[0] * 3, [0.75] * 3]
    assert second.flatten(1).tolist() == [[0, 0.75], [1, 1], [0.5, 0.75], [0, 0.75]]
    assert (first_bias.tolist(), second_bias.tolist()) == ([0, 0.75], [0, 1, 0.5, 0])


def test_the_penalty_is_the_share_of_free_units_taken():
    hat = small("hat", sparsity_weight=0.75)
    hat.used[6:] = 1
    hat.net.embeddings.data[1].fill_(6)[:3] = -6  # of the six free units, three are taken
    assert hat.observe(easy_batch(1, progress=1))["sparsity"] == pytest.approx(0.75 * 3 / 6)
    hat.used.fill_(1)
    assert hat.observe(easy_batch(1, progress=1))["sparsity"] == 0


def test_annealing_and_compensation_by_hand():
    slopes = [annealed(400, progress) for progress in (0, 0.5, 1, None)]
    assert slopes == pytest.approx([0.0025, 200.00125, 400, 400])
    factors = compensation(torch.tensor([0.0, 1, 6]), 10, 400)
    expected = [
        40 * (math.cosh(se) + 1) / (math.cosh(e) + 1) for se, e in [(0, 0), (10, 1), (50, 6)]
    ]
    assert factors.tolist() == pytest.approx(expected, rel=1e-5)


def test_only_the_current_embedding_moves_and_it_is_clipped():
    hat = small("hat", sparsity_weight=1e6)
    before = hat.net.embeddings.clone()
    hat.observe(easy_batch(1, progress=0))
    assert (hat.net.embeddings[1] == -6).all()
    assert torch.equal(hat.net.embeddings[::2], before[::2])


@pytest.mark.parametrize("dropout", [False, True])
def test_dropout_acts_only_in_training(dropout):
    hat, images = small("hat", dropout=dropout), easy_batch(0).images
    assert torch.equal(hat.net.embed(images, 0), hat.inspect(images, 0)["embedding"]) != dropout


@pytest.mark.parametrize("size", [1, 8, 28, 84])
def test_other_image_sizes(size):
    hat = small("hat", size=size)
    assert hat(torch.zeros(1, 3, size, size, dtype=torch.uint8), 0)[0, :2].isfinite().all()
    assert hat.net.layers[3].kernel_size[0] <= 3


@pytest.mark.parametrize("model", [{"norm": "gn"}, {"stem": "3x3"}, {"encoder": "resnet18"}])
def test_model_settings_that_it_would_ignore_are_refused(model):
    with pytest.raises(InputError, match=f"hat cannot use model.{next(iter(model))}="):
        small("hat", model=model)
