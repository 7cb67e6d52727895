"""The base of methods that replay images together with logits recorded for them earlier."""

from collections.abc import Callable

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.settings import Settings
from everlearn.learner.base import Losses
from everlearn.learner.sgd import MemorySize, ReplayLearner
from everlearn.losses.distillation import distillation
from everlearn.memory.reservoir import Reservoir
from everlearn.memory.ring import Ring
from everlearn.memory.slots import Replay


class ReservoirConfig(Settings):
    """For a subclass that also runs task-free, where there are no tasks to give rings to."""

    memory_size: MemorySize = 1000
    """Task-free only: images kept in all, in a reservoir."""


class SoftTargetLearner(ReplayLearner):
    """A task's targets are recorded once, when it ends."""

    class Config(ReplayLearner.Config):
        updates: PositiveInt = 2
        memory_per_task: MemorySize = 50
        """Images kept of each task."""
        distill_weight: NonNegativeFloat = 10.0
        """Weight of the point-wise distillation loss; 0 turns it off."""
        distill_temperature: PositiveFloat = 2.0
        """Softmax temperature of the point-wise distillation loss."""

    def build_memory(self) -> Ring | Reservoir:
        if self.setup.scenario == "task-free":
            return self.reservoir(self.config.memory_size, keeps_logits=True)
        return self.ring(self.config.memory_per_task, keeps_logits=True)

    def replayable(self, batch: Batch) -> list[int]:
        """The slots of earlier tasks, or all filled ones where tasks are not told."""
        return self.memory.filled() if batch.task is None else self.memory.before(batch.task)

    def replay_losses(
        self, logits: Tensor, past: Replay, distil: Callable[..., Tensor] = distillation
    ) -> Losses:
        """Cross-entropy with the labels, and the weighted divergence from the targets."""
        taught = past.recorded & self.rivals(past.labels)
        drift = distil(logits, past.logits, taught, self.config.distill_temperature)
        return {
            "replay": self.cross_entropy(logits, past),
            "distill": self.config.distill_weight * drift,
        }

    def end_task(self, task: int) -> None:
        # A blurry stream has already shown classes of later tasks, each with its own head.
        known = self.layout.classes if self.multi_head else self.layout.outputs(task).stop
        self.record_targets(self.memory.of_task(task), known)
