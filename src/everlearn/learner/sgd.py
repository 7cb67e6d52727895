"""The bases of methods that train the shared network by gradient descent."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, cast

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.learner.base import Learner, Losses, Setup
from everlearn.memory.reservoir import Reservoir
from everlearn.memory.ring import Ring
from everlearn.memory.slots import Slots
from everlearn.nn.augment import Augment
from everlearn.nn.network import Network, evaluating
from everlearn.optim.gradients import trainable
from everlearn.optim.optimizer import Optimizer, OptimizerConfig

Rate = Annotated[float, Field(gt=0, le=1e30)]
MemorySize = Annotated[int, Field(ge=0, le=1_000_000)]

_TARGET_BATCH = 100  # bounds the working memory when a large memory is recorded


class SgdLearner(Learner):
    """Owns `net` and `optimizer`. A subclass needs only `observe`."""

    class Config(OptimizerConfig, Learner.Config):
        lr: Rate = 0.03
        """Learning rate."""
        updates: PositiveInt = 1
        """Gradient steps for each stream batch."""

    optimizer_key: ClassVar[str] = "optimizer_state"
    """Where checkpoints keep the optimiser's state."""

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__(config, setup)
        self.net = self.build_network()
        self.add_module(self.optimizer_key, Optimizer.from_config(config))

    @cached_property
    def optimizer(self) -> Optimizer:
        """The one that `step` uses. A subclass is free to use this name for its own."""
        return self._own_optimizer()

    def optimized_weights(self) -> list[Tensor]:
        """Every weight that the optimiser may change, in the order that checkpoints number them."""
        return list(self.parameters())

    def build_network(self) -> Network:
        return Network(self.setup.model, self.setup.image_size, self.setup.seed)

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.net.grow(layout.classes)

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        with evaluating(self.net):
            return self.within(self.net(images), task)

    def inspect(self, images: Tensor, task: int | None = None) -> dict[str, Tensor]:
        with evaluating(self.net):
            return {"embedding": self.net.features_groups(images)[0]}

    def updates(self, batch: Batch) -> range:
        """Pre-training revisits its images, so there each batch gets one step."""
        return range(1 if batch.phase == "pretrain" else self.config.updates)

    def step(self, losses: Losses) -> Losses:
        """One step on the sum of the losses, for all trainable weights. Returns their values."""
        return self._own_optimizer().minimize(losses, trainable(self))

    def _own_optimizer(self) -> Optimizer:
        return cast(Optimizer, self._modules[self.optimizer_key])

    # A subclass may add weights at any time, so they are numbered at the last moment.

    def _save_to_state_dict(self, *args: Any) -> None:
        self._own_optimizer().weights = self.optimized_weights()
        super()._save_to_state_dict(*args)

    def _load_from_state_dict(self, *args: Any) -> None:
        self._own_optimizer().weights = self.optimized_weights()
        super()._load_from_state_dict(*args)


class ReplayLearner(SgdLearner):
    """Also owns `augment` and `memory`, which a subclass makes in `build_memory`."""

    class Config(SgdLearner.Config):
        replay_size: NonNegativeInt = 10
        """Images drawn from memory for each step."""
        augment: bool = True
        """Crop and flip replayed images."""

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__(config, setup)
        self.augment = Augment(setup.seed, setup.flip, config.augment)
        self.memory: Any = self.build_memory()

    def build_memory(self) -> Slots:
        raise NotImplementedError

    def ring(self, per_task: int, keeps_logits: bool = False) -> Ring:
        return Ring(per_task, self.setup.image_size, self.setup.seed, keeps_logits)

    def reservoir(self, capacity: int, keeps_logits: bool = False) -> Reservoir:
        return Reservoir(capacity, self.setup.image_size, self.setup.seed, keeps_logits)

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.memory.grow(layout)

    def views(self, *groups: Batch) -> list[Tensor]:
        return [self.augment(group.images) for group in groups]

    @torch.no_grad()
    def teacher_logits(self, slots: Sequence[int]) -> Tensor:
        """Targets for stored images, got as the student will get its own: augmented, training."""
        return self.net(self.augment(self.memory.read(slots).images))

    def record_targets(self, slots: Sequence[int], classes: int) -> None:
        """Keep the present logits for the first `classes` classes beside these stored images."""
        parts = math.ceil(len(slots) / _TARGET_BATCH)
        for part in range(parts):
            some = slots[part::parts]
            self.memory.record(some, self.teacher_logits(some)[:, :classes])

    def record_task_targets(self, task: int) -> None:
        """Record the targets of the images in a finished task's ring."""
        # A blurry stream has already shown classes of later tasks, each with its own head.
        known = self.layout.classes if self.multi_head else self.layout.outputs(task).stop
        self.record_targets(self.memory.of_task(task), known)
