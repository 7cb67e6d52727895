"""Aljundi et al., "Gradient based sample selection for online continual learning", 2019."""

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from everlearn.core.batch import Batch
from everlearn.learner.base import Losses
from everlearn.learner.sgd import MemorySize, ReplayLearner
from everlearn.memory.scored import Scored
from everlearn.methods.registry import register
from everlearn.nn.network import evaluating
from everlearn.optim.flat import flat_gradient
from everlearn.optim.gradients import trainable

COMPARISON_SIZE = 10


@register("gss")
class Gss(ReplayLearner):
    """Replay from a memory that keeps images whose gradients point different ways (GSS-Greedy)."""

    class Config(ReplayLearner.Config):
        updates: PositiveInt = 1
        """Pairs of steps for each stream batch: one on the batch, then one on replayed images."""
        augment: bool = False
        memory_size: MemorySize = 1000
        """Images kept in all."""
        comparisons: PositiveInt = 10
        """Groups of 10 stored images whose gradients a new image's is compared with."""

    def build_memory(self) -> Scored:
        return Scored(self.config.memory_size, self.setup.image_size, self.setup.seed)

    def observe(self, batch: Batch) -> Losses:
        stream = self.net.encode(batch.images)
        for _ in self.updates(batch):
            losses = self.step({"stream": self.cross_entropy(self.net(stream), batch)})
            if len(past := self.memory.sample(self.config.replay_size)):
                past_logits = self.net(*self.views(past))
                losses |= self.step({"replay": self.cross_entropy(past_logits, past)})
        if self.config.memory_size and not batch.epoch:
            self.select(batch)
        return losses

    def select(self, batch: Batch) -> None:
        """Store what there is room for. The rest competes only if the batch points a new way."""
        stored = self.memory.sample(self.config.comparisons * COMPARISON_SIZE)
        starts = range(0, len(stored), COMPARISON_SIZE)
        known = [self.direction(stored[start : start + COMPARISON_SIZE]) for start in starts]
        room = self.memory.room
        if len(batch) > room and not self.similarity(batch, known) < 0:
            batch = batch[:room]
        if len(batch):
            cosines = [self.similarity(batch[row : row + 1], known) for row in range(len(batch))]
            self.memory.add(batch, torch.stack(cosines) + 1)

    def similarity(self, batch: Batch, known: list[Tensor]) -> Tensor:
        """The largest cosine between the batch's gradient and the known ones; 0 without any."""
        if not known:
            return self.memory.scores.new_zeros(())
        own = self.direction(batch)
        return torch.stack([own.dot(other) for other in known]).max().nan_to_num().clamp(-1, 1)

    def direction(self, batch: Batch) -> Tensor:
        """The gradient at unit length, or zero. Evaluation mode leaves the statistics alone."""
        with evaluating(self.net):
            loss = self.cross_entropy(self.net(batch.images), batch)
        return F.normalize(flat_gradient(loss, trainable(self.net)), dim=0)
