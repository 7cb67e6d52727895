"""What every method is: an `nn.Module` with a frozen `Config` and four calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.batch import Batch, require_pixels
from everlearn.core.errors import InputError
from everlearn.core.layout import SCENARIOS, WITH_TASK_AT_TEST, Layout, Scenario
from everlearn.core.seeding import seeded
from everlearn.core.settings import Settings
from everlearn.core.state import append
from everlearn.memory.slots import Slots
from everlearn.nn import weights
from everlearn.nn.cached import is_recording
from everlearn.nn.config import ModelConfig, refuse_model_settings
from everlearn.optim.gradients import Losses
from everlearn.optim.optimizer import Optimizer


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
    needs_new_classes: ClassVar[bool] = False
    """Refuse streams in which a task adds no classes, or shows those of earlier tasks."""
    closed_form: ClassVar[bool] = False
    """Whether it is solved from sums over a frozen encoder, so that order cannot matter."""

    takes_backbone: ClassVar[bool] = True
    """False if the method needs an architecture of its own, so that `model.backbone` is refused."""

    class_names: Sequence[str] = ()
    """The name of each output, on a learner that was loaded from a run."""
    task_of_class: Tensor

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__()
        self.require(setup.scenario, setup.model)
        self.config, self.setup = config, setup
        self.layout = Layout()
        self.multi_head = setup.scenario in WITH_TASK_AT_TEST
        self.register_buffer("task_of_class", torch.zeros(0, dtype=torch.int64))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_recording():
            require_pixels(args[0] if args else kwargs.get("images"))
        return super().__call__(*args, **kwargs)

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

    def catch_up(self) -> None:
        """Do any training that was put off until a prediction, so that the run counts its cost.

        It is called before the evaluation after each task, even a hidden one. So it must not
        change what the learner would predict.
        """

    def inspect(self, images: Tensor, task: int | None = None) -> dict[str, Tensor]:
        """Values per image for reports to draw, such as "embedding" or "path". Changes no state."""
        return {}

    def stored_images(self) -> int:
        """How many images all of the learner's memories hold now."""
        return sum(len(part) for part in self.modules() if isinstance(part, Slots))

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
        """Minus infinity for the classes outside `task`, if one is given."""
        return logits if task is None else logits.masked_fill(~self.task_mask(task), -torch.inf)

    def task_mask(self, task: int) -> Tensor:
        """The task's classes. A task that added none shows earlier ones, so it has those."""
        if not 0 <= task < self.layout.tasks:
            raise InputError(f"There is no task {task}: the learner has {self.layout.tasks}.")
        if self.layout.task_sizes[task]:
            return self.task_of_class == task
        return self.task_of_class < task

    @classmethod
    def passes(cls, config: Any) -> int:
        """How often it asks to see the stream. Only an offline bound may ask for more than once."""
        return 1

    @classmethod
    def fit_budget(cls, config: Any, images: int, scenario: Scenario, tasks: int) -> Any:
        """The settings under which at most `images` images are stored, in a stream of `tasks`.

        It sets `memory_size` or `memory_per_task`, whichever the method uses in the scenario.
        """
        values = config.model_dump()
        if values.get("memory_per_task") is not None and scenario != "task-free":
            if 0 < images < tasks:
                raise InputError(
                    f"{cls.name} stores images for each task, so {tasks} tasks need "
                    f"budget.images of at least {tasks}."
                )
            values["memory_per_task"] = images // tasks
        elif "memory_size" in values:
            values["memory_size"] = images
            if values.get("memory_per_task") is not None:  # unused, and may exclude memory_size
                del values["memory_per_task"]
        return type(config).parse(values, "method")

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        """Refuse what the method cannot do. It is called before any data is read."""
        if scenario not in cls.scenarios:
            raise InputError(
                f"{cls.name} cannot run in the {scenario} scenario. "
                f"It supports: {', '.join(cls.scenarios)}."
            )
        if not cls.takes_backbone:
            refuse_model_settings(cls.name, model, ["backbone"], "it builds its own network")
        if model.backbone and model.encoder != cls.model_defaults.get("encoder"):
            raise InputError(f"{cls.name} cannot use model.encoder together with model.backbone.")

    @classmethod
    def model_config(cls, values: Mapping[str, Any]) -> ModelConfig:
        return ModelConfig.parse({**cls.model_defaults, **values}, "model")

    @classmethod
    def restore(
        cls, config: Settings, setup: Setup, layout: Layout, state: Mapping[str, Tensor]
    ) -> Self:
        """Build the learner, replay `grow`, and load strictly. Nothing is downloaded."""
        with weights.from_saved_state(), seeded(setup.seed, "learner"):
            learner = cls(config, setup)
            if layout != learner.layout:  # one saved before its first class never grew
                learner.grow(layout)
        try:
            learner.load_state_dict(state)
        except RuntimeError as error:
            detail = str(error).splitlines()[-1].strip()[:200]
            raise InputError(f"The saved state does not fit {cls.name}: {detail}") from None
        return learner

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        """A move to some kinds of device replaces the parameters, by which optimisers know them."""
        before = dict(self.named_parameters())
        super()._apply(*args, **kwargs)
        replaced = {before.get(name): weight for name, weight in self.named_parameters()}
        for part in self.modules():
            if isinstance(part, Optimizer):
                part.follow(replaced)
        return self
