import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import create_model
from small_learners import changed, copy_state, easy_batch, flat_weights, learn, small
from torch import nn

from everlearn import InputError, Layout, SgdLearner
from everlearn.core.state import append
from everlearn.learner.base import Setup
from everlearn.losses.ewc import EwcPenalty
from everlearn.nn.config import ModelConfig
from everlearn.optim.optimizer import Optimizer, OptimizerName, WeightDecay

REFERENCES = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


@given(st.sampled_from([*REFERENCES]), st.sampled_from([0, 0.9]), st.sampled_from([0, 0.1]))
def test_steps_equal_pytorchs(name, momentum, decay):
    ours, theirs = (nn.Parameter(torch.tensor([1.0, -2])) for _ in range(2))
    extra = {"momentum": momentum} if name == "sgd" else {}
    optimizer = Optimizer(0.1, name, weight_decay=decay, **extra)
    reference = REFERENCES[name]([theirs], 0.1, weight_decay=decay, **extra)
    for _ in range(3):
        optimizer.minimize({"loss": (ours**3).sum()}, [ours])
        reference.zero_grad()
        (theirs**3).sum().backward()
        reference.step()
    assert torch.equal(ours, theirs)


def test_old_rows_keep_their_momentum_and_new_ones_start_without():
    weight, optimizer = nn.Parameter(torch.zeros(1)), Optimizer(1, momentum=0.5)
    optimizer.step([weight], [torch.ones(1)])
    append(weight, torch.zeros(1))
    optimizer.step([weight], [torch.ones(2)])
    assert weight.tolist() == [-2.5, -1]
    optimizer.step([weight], [None])
    assert weight.tolist() == [-2.5, -1]


def test_a_trial_step_leaves_no_trace_in_the_optimiser():
    weight, optimizer = nn.Parameter(torch.zeros(1)), Optimizer(1, "adam")
    optimizer.grow([weight])
    before = copy_state(optimizer)
    optimizer.step([weight], [torch.ones(1)], trial=True)
    assert weight.item() == pytest.approx(-1) and not changed(optimizer, before)


def test_a_step_on_a_sum_is_one_step():
    weight, optimizer = nn.Parameter(torch.zeros(1)), Optimizer(1, momentum=0.5)
    optimizer.step_on_sum([weight], [torch.ones(1)], [None], [2 * torch.ones(1)])
    assert weight.item() == -3


def test_ewcs_penalty_goes_through_the_optimiser():
    weight, optimizer = nn.Parameter(torch.zeros(2)), Optimizer(0.1, momentum=0.5)
    penalty = EwcPenalty(2, 0.1)
    penalty.grow([weight])
    penalty.record([torch.ones(2)])
    penalty.consolidate([weight])
    weight.data += 1
    for _ in range(2):
        penalty.step_with(optimizer, [weight], [torch.zeros(2)], [(slice(1),)])
    assert weight.tolist() == pytest.approx([1 - 0.1 * 2 - 0.1 * (0.5 * 2 + 2 * 0.8), 1])


class WithOwnModules(SgdLearner):
    """New weights appear in the middle of its list, and it freezes earlier ones."""

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.shifts = nn.ParameterList()
        self.gain = nn.ParameterList([torch.ones(())])

    def grow(self, layout):
        super().grow(layout)
        self.shifts.extend(torch.zeros(2 + task) for task in range(len(self.shifts), layout.tasks))

    def observe(self, batch):
        loss = self.cross_entropy(self.gain[0] * self.net(batch.images), batch)
        return self.step({"stream": loss, "shift": (self.shifts[-1] - 1).square().sum()})

    def end_task(self, task):
        self.shifts.requires_grad_(False)


def with_own_modules(kind=WithOwnModules, **method):
    learner = kind(kind.Config(**method), Setup(model=ModelConfig(width=4), image_size=16))
    for task in range(2):
        learner.grow(Layout((2,) * (task + 1)))
        learner.observe(easy_batch(task))
        if not task:
            learner.end_task(0)
    return learner


@pytest.mark.parametrize("method", [{}, {"momentum": 0.9}, {"optimizer": "adamw"}])
def test_a_methods_own_modules_train_and_resume(method):
    learner = with_own_modules(**method)
    assert learner.gain[0] != 1 and all(shift.all() for shift in learner.shifts)
    twin = copy.deepcopy(learner)
    resumed = learner.restore(learner.config, learner.setup, learner.layout, learner.state_dict())
    for each in (learner, twin, resumed):
        each.observe(easy_batch(1, 1))
    for other in (twin, resumed):
        torch.testing.assert_close(other.state_dict(), learner.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("key", ["mean_0", "steps._extra_state"])
@pytest.mark.parametrize("damage", ["drop", "shorten"])
def test_damaged_state_is_refused(key, damage):
    learner = with_own_modules(optimizer="adam")
    state = learner.state_dict()
    values = state.pop(f"optimizer_state.{key}")
    if damage == "shorten":
        state[f"optimizer_state.{key}"] = values[1:]
    with pytest.raises(InputError, match=key):
        learner.restore(learner.config, learner.setup, learner.layout, state)


def test_a_subclass_may_keep_its_own_optimizer_under_that_name():
    class Own(WithOwnModules):
        def __init__(self, config, setup):
            super().__init__(config, setup)
            self.optimizer = torch.optim.SGD(self.parameters(), 0.1)

    learner = with_own_modules(Own)
    assert isinstance(learner.optimizer, torch.optim.SGD) and learner.gain[0] != 1


def test_weight_decay_spares_the_networks_of_other_tasks():
    learner = small("independent", optimizer="adamw", weight_decay=0.1)
    learn(learner, 0)
    before = flat_weights(learner.net[0])
    learn(learner, 1)
    assert torch.equal(flat_weights(learner.net[0]), before)


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="momentum is for sgd"):
        small("er", optimizer="adam", momentum=0.9)
    with pytest.raises(InputError, match="hat needs plain SGD"):
        small("hat", weight_decay=0.1)


@pytest.mark.parametrize(
    ("key", "value"), [("momentum", 0.9), ("weight_decay", 0.1), ("optimizer", "lion")]
)
def test_a_methods_own_setting_is_not_taken_for_the_optimisers(key, value):
    class Own(WithOwnModules):
        Config = create_model("Own", __base__=SgdLearner.Config, **{key: (type(value), value)})

    own, plain = with_own_modules(Own), with_own_modules()
    assert getattr(own.config, key) == value
    torch.testing.assert_close(own.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_the_optimisers_types_change_its_defaults_and_subclasses_inherit_them():
    class Chosen(SgdLearner.Config):
        optimizer: OptimizerName = "adamw"
        weight_decay: WeightDecay = 0.1

    class Own(Chosen):
        momentum: float = 0.9
        optimizer: int = 3

    for config in (Chosen(), Own(momentum=5)):
        optimizer = Optimizer.from_config(config)
        assert (optimizer.name, optimizer.momentum, optimizer.weight_decay) == ("adamw", 0, 0.1)
