"""What a run does for a user's method."""

import pytest
import torch
from colour_runs import COLOURS, Means, pairs, run
from torch import nn

import everlearn


def go(out, method, **settings):
    return run(pairs(COLOURS), out, method, scenario__tasks=2, **settings)


class WithLayers(Means):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.layers = nn.ModuleList([nn.Linear(2, 2)])

    def grow(self, layout):
        super().grow(layout)
        self.layers.extend(nn.Linear(2, 2) for _ in range(len(self.layers), layout.tasks + 1))


def test_a_methods_own_layers_follow_the_seed_and_leave_the_global_generator_alone(tmp_path):
    weights, before = [], torch.get_rng_state()
    for out, seed in zip("abc", (0, 0, 1), strict=True):
        go(tmp_path / out, WithLayers, run__seed=seed)
        layers = everlearn.load_learner(tmp_path / out).layers
        weights.append([layer.weight[0, 0].item() for layer in layers])
    assert weights[0] == weights[1] and len({*weights[0], *weights[2]}) == 6
    assert torch.equal(before, torch.get_rng_state())


def test_a_callback_sees_evaluation_mode_and_training_gets_its_own_modes_back(tmp_path):
    probed, trained = [], []

    class Watched(WithLayers):
        def observe(self, batch):
            trained.extend(part.training for part in self.modules())
            return super().observe(batch)

    def probe(event):
        probed.extend(part.training for part in event.learner.modules())
        event.learner.eval()

    go(tmp_path, Watched, callback=probe)
    assert set(probed) == {False} and set(trained) == {True}


def returning(value):
    return type("Returns", (Means,), {"observe": lambda self, batch: value})


@pytest.mark.parametrize("value", [{"loss": 0.5}, 0.5, torch.tensor([0.5])])
def test_losses_may_be_plain_numbers(tmp_path, value):
    events = []
    go(tmp_path, returning(value), callback=events.append)
    assert events[0].losses == {"loss": 0.5}


@pytest.mark.parametrize(
    ("value", "message"),
    [(None, "returned nothing"), ({"ce": torch.ones(3)}, r"'ce' is of shape \(3,\)"), ("1", "str")],
)
def test_other_returns_are_explained(tmp_path, value, message):
    with pytest.raises(everlearn.InputError, match=message):
        go(tmp_path, returning(value))
    with pytest.raises(everlearn.InputError, match=message):
        everlearn.check_method(returning(value))


def test_a_setting_that_hides_the_optimisers_gets_a_warning(tmp_path, caplog):
    class Hides(everlearn.SgdLearner):
        class Config(everlearn.SgdLearner.Config):
            optimizer: str = "adam"

        def observe(self, batch):
            return {}

    go(tmp_path, Hides, model__width=2)
    assert "own method.optimizer, which has no effect on self.step" in caplog.text
