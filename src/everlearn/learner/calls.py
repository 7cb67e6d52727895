"""How runs and checks call a learner, which may be a user's."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from torch import Tensor

from everlearn.core.errors import InputError
from everlearn.core.layout import Layout
from everlearn.core.seeding import seeded
from everlearn.learner.base import Learner, Setup


def build(kind: type[Learner], config: Any, setup: Setup) -> Learner:
    """Ordinary PyTorch layers draw their weights from the global generator, so it is seeded."""
    with seeded(setup.seed, "learner"):
        return kind(config, setup)


def grow(learner: Learner, layout: Layout) -> None:
    if layout != learner.layout:
        with seeded(learner.setup.seed, "grow", *layout.task_sizes):
            learner.grow(layout)


def end_task(learner: Learner, task: int) -> None:
    if learner.setup.scenario != "task-free":
        learner.end_task(task)
    learner.catch_up()


def loss_values(learner: Learner, returned: Any) -> dict[str, float]:
    """What `observe` returned, as numbers by name."""
    if returned is None:
        raise InputError(
            f"The observe of {learner.name} returned nothing. End it with "
            "`return self.step(...)`, or with `return {}` if it has no losses."
        )
    values = {}
    for name, loss in (returned if isinstance(returned, Mapping) else {"loss": returned}).items():
        value = loss.item() if isinstance(loss, Tensor) and loss.numel() == 1 else loss
        if not isinstance(value, Real):
            found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss)
            raise InputError(
                f"The observe of {learner.name} must return one number for each loss, and "
                f"{name!r} is of {found}."
            )
        values[str(name)] = float(value)
    return values
