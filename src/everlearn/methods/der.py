"""Buzzega et al., "Dark experience for general continual learning", 2020."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.learner.base import Losses
from everlearn.learner.sgd import MemorySize, Rate, ReplayLearner
from everlearn.memory.reservoir import Reservoir
from everlearn.memory.slots import Replay
from everlearn.methods.registry import register
from everlearn.nn.network import Images

# A mean over fewer outputs, as in a head that has only begun to grow, is too steep for SGD.
FEWEST_OUTPUTS = 10


@register("der")
class Der(ReplayLearner):
    """Dark experience replay: stored images keep the logits that they got on arrival."""

    class Config(ReplayLearner.Config):
        lr: Rate = 0.01
        updates: PositiveInt = 2
        replay_size: NonNegativeInt = 64
        memory_size: MemorySize = 1000
        """Images kept in all, in a reservoir."""
        distill_weight: NonNegativeFloat = 1.0
        """Weight of the squared error between present and stored logits (α)."""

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
        return logits, {"distill": self.config.distill_weight * logit_error(past_logits, past)}

    def end_task(self, task: int) -> None:
        recorded = self.memory.recorded_classes.tolist()
        pretrained = [slot for slot in self.memory.filled() if not recorded[slot]]
        self.record_targets(pretrained, self.layout.classes)


def logit_error(logits: Tensor, past: Replay) -> Tensor:
    """The squared distance from the stored logits, averaged over images and classes.

    A class added since an image was stored is held at that image's lowest logit. Left free, it
    would rise above the old classes, since nothing else speaks against it.
    """
    lowest = past.logits.masked_fill(~past.recorded, torch.inf).amin(1, keepdim=True)
    errors = logits - past.logits.where(past.recorded, lowest)
    errors = errors.where(past.recorded.any(1, keepdim=True), 0)
    return errors.square().sum() / max(len(past), 1) / max(logits.shape[1], FEWEST_OUTPUTS)
