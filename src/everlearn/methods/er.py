"""Chaudhry et al., "On tiny episodic memories in continual learning", 2019."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.learner.base import Losses
from everlearn.learner.sgd import MemorySize, ReplayLearner
from everlearn.memory.balanced import BalancedReservoir
from everlearn.memory.slots import Slots
from everlearn.methods.registry import register


class ReservoirReplay(ReplayLearner):
    """Learns each batch beside images from a reservoir, and then offers it to the reservoir."""

    class Config(ReplayLearner.Config):
        updates: PositiveInt = 2
        memory_size: MemorySize = 1000
        """Images kept in all, in a reservoir."""

    def build_memory(self) -> Slots:
        return self.reservoir(self.config.memory_size)

    def observe(self, batch: Batch) -> Losses:
        losses = self.rehearse(batch)
        self.memory.add(batch)
        return losses

    def rehearse(self, batch: Batch) -> Losses:
        """Learn the batch beside images from memory, which it has not yet entered."""
        stream = self.net.encode(batch.images)
        for _ in self.updates(batch):
            past = self.memory.sample(self.config.replay_size)
            new_logits, past_logits = self.net.forward_groups(stream, *self.views(past))
            losses = self.step(
                {
                    "stream": self.stream_loss(new_logits, batch),
                    "replay": self.cross_entropy(past_logits, past),
                }
            )
        return losses

    def stream_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.cross_entropy(logits, batch)


@register("er")
class Er(ReservoirReplay):
    """Experience replay from a uniform sample of the whole stream."""

    class Config(ReservoirReplay.Config):
        one_batch: bool = False
        """Join stream and replayed images: all augmented, with one mean and one set of norms."""
        balanced: bool = False
        """Share the memory equally among the classes, with a reservoir for each."""

    def build_memory(self) -> Slots:
        if not self.config.balanced:
            return super().build_memory()
        return BalancedReservoir(self.config.memory_size, self.setup.image_size, self.setup.seed)

    def rehearse(self, batch: Batch) -> Losses:
        if not self.config.one_batch:
            return super().rehearse(batch)
        for _ in self.updates(batch):
            past = self.memory.sample(self.config.replay_size)
            images = self.augment(torch.cat([batch.images, past.images]))
            joined = Batch(images, torch.cat([batch.labels, past.labels]))
            losses = self.step({"joined": self.cross_entropy(self.net(images), joined)})
        return losses
