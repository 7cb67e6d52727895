"""Buzzega et al., "Dark experience for general continual learning", 2020."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.learner.base import Losses
from everlearn.learner.sgd import MemorySize, Rate, ReplayLearner
from everlearn.losses.distillation import FEWEST_OUTPUTS, logit_error
from everlearn.memory.reservoir import Reservoir
from everlearn.methods.registry import register
from everlearn.nn.network import Images

_ALPHA = 3.0
_STEEPEST = 40  # of α × features / outputs. SGD at the default rate is stable at 50, and not at 150


@register("der")
class Der(ReplayLearner):
    """Dark experience replay: stored images keep the logits that they got on arrival."""

    class Config(ReplayLearner.Config):
        lr: Rate = 0.01
        updates: PositiveInt = 2
        replay_size: NonNegativeInt = 64
        memory_size: MemorySize = 1000
        """Images kept in all, in a reservoir."""
        distill_weight: NonNegativeFloat | None = None
        """Weight α of the error from the stored logits. Unset: 3, or less to keep SGD stable."""

    def build_memory(self) -> Reservoir:
        return self.reservoir(self.config.memory_size, keeps_logits=True)

    def observe(self, batch: Batch) -> Losses:
        stream = self.net.encode(batch.images)
        for _ in self.updates(batch):
            logits, memory_losses = self.replay_beside(stream)
            losses = self.step({"stream": self.cross_entropy(logits, batch), **memory_losses})
        # Logits from the first epoch of pre-training would tie the network to its random start.
        self.memory.add(batch, None if batch.phase == "pretrain" else logits)
        return losses

    def replay_beside(self, stream: Images) -> tuple[Tensor, Losses]:
        """The stream's logits and the losses on memory, from one pass."""
        past = self.memory.sample(self.config.replay_size)
        logits, past_logits = self.net.forward_groups(stream, *self.views(past))
        return logits, {"distill": self.alpha() * logit_error(past_logits, past)}

    def alpha(self) -> float:
        """The error's curvature grows with the features, and falls with the outputs it averages."""
        if self.config.distill_weight is not None:
            return self.config.distill_weight
        outputs = max(self.layout.classes, FEWEST_OUTPUTS)
        return min(_ALPHA, _STEEPEST * outputs / self.net.head.features)

    def end_task(self, task: int) -> None:
        recorded = self.memory.recorded_classes.tolist()
        pretrained = [slot for slot in self.memory.filled() if not recorded[slot]]
        self.record_targets(pretrained, self.layout.classes)
