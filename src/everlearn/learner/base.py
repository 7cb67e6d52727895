"""What every method is: an `nn.Module` with a frozen `Config` and four calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.batch import Batch
from everlearn.core.errors import InputError
from everlearn.core.layout import SCENARIOS, WITH_TASK_AT_TEST, Layout, Scenario
from everlearn.core.settings import Settings
from everlearn.core.state import append
from everlearn.nn import weights
from everlearn.nn.config import ModelConfig
from everlearn.optim.gradients import Losses


@dataclass(frozen=True)
class Setup:
    """All that a learner is told before the stream starts."""

    scenario: Scenario = "class-incremental"
    model: ModelConfig = field(default_factory=ModelConfig)
    image_size: int = 32
    flip: bool = True
    """Whether a mirrored image keeps its class."""
    seed: int = 0


class Learner(nn.Module):
    """Keep all state in `state_dict`, and take all randomness from a `RandomStream`."""

    class Config(Settings):
        """The settings under `method`."""

    name: ClassVar[str] = "this method"
    scenarios: ClassVar[tuple[Scenario, ...]] = SCENARIOS
    model_defaults: ClassVar[Mapping[str, Any]] = {}
    """The method's own defaults for the settings under `model`."""
    shuffles_tasks: ClassVar[bool] = False
    """Ask for all tasks shuffled together, instead of one after another."""

    task_of_class: Tensor

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__()
        self.require(setup.scenario, setup.model)
        self.config, self.setup = config, setup
        self.layout = Layout()
        self.multi_head = setup.scenario in WITH_TASK_AT_TEST
        self.register_buffer("task_of_class", torch.zeros(0, dtype=torch.int64))

    def observe(self, batch: Batch) -> Losses:
        """Learn from one batch, and return the losses by name."""
        raise NotImplementedError

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        """Logits for every class, minus infinity outside `task` if given. Changes no state."""
        raise NotImplementedError

    def grow(self, layout: Layout) -> None:
        """Allocate for new classes or tasks. One call must give the same shapes as several."""
        new_classes = layout.task_of_class()[self.layout.classes :]
        append(self.task_of_class, torch.tensor(new_classes, dtype=torch.int64))
        self.layout = layout

    def end_task(self, task: int) -> None:
        """Consolidate. Never called in a task-free stream."""

    def inspect(self, images: Tensor, task: int | None = None) -> dict[str, Tensor]:
        """Values per image for reports to draw, such as "embedding" or "path". Changes no state."""
        return {}

    def class_mask(self, labels: Tensor) -> Tensor:
        """For each image, which classes compete: its own task's if tasks are told, else all."""
        same_task = self.task_of_class == self.task_of_class[labels, None]
        return same_task if self.multi_head else torch.ones_like(same_task)

    def image_losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """Each image's cross-entropy among the classes that compete for it."""
        masked = logits.masked_fill(~self.class_mask(batch.labels), -torch.inf)
        return F.cross_entropy(masked, batch.labels, reduction="none")

    def cross_entropy(self, logits: Tensor, batch: Batch) -> Tensor:
        """The mean of `image_losses`; zero for an empty batch, such as the first replay."""
        return self.image_losses(logits, batch).sum() / max(len(batch), 1)

    def within(self, logits: Tensor, task: int | None) -> Tensor:
        if task is None:
            return logits
        if not 0 <= task < self.layout.tasks:
            raise InputError(f"There is no task {task}: the learner has {self.layout.tasks}.")
        return logits.masked_fill(self.task_of_class != task, -torch.inf)

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        """Refuse what the method cannot do. It is called before any data is read."""
        if scenario not in cls.scenarios:
            raise InputError(
                f"{cls.name} cannot run in the {scenario} scenario. "
                f"It supports: {', '.join(cls.scenarios)}."
            )

    @classmethod
    def model_config(cls, values: Mapping[str, Any]) -> ModelConfig:
        return ModelConfig.parse({**cls.model_defaults, **values}, "model")

    @classmethod
    def restore(
        cls, config: Settings, setup: Setup, layout: Layout, state: Mapping[str, Tensor]
    ) -> Self:
        """Build the learner, replay `grow`, and load strictly. Nothing is downloaded."""
        with weights.from_saved_state():
            learner = cls(config, setup)
            if layout != learner.layout:  # one saved before its first class never grew
                learner.grow(layout)
        try:
            learner.load_state_dict(state)
        except RuntimeError as error:
            detail = str(error).splitlines()[-1].strip()[:200]
            raise InputError(f"The saved state does not fit {cls.name}: {detail}") from None
        return learner
