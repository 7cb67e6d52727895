"""Rebuffi et al., "iCaRL: incremental classifier and representation learning", 2017, in the
online form of Mai et al., 2022."""

import torch
from torch.nn import functional as F

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.core.state import Counter
from everlearn.learner.base import Losses, Setup
from everlearn.learner.nearest_mean import NearestMeanLearner
from everlearn.learner.sgd import Rate
from everlearn.methods.registry import register
from everlearn.nn.teacher import MeanTeacher


@register("icarl")
class Icarl(NearestMeanLearner):
    """Sigmoid outputs, distilled for old classes. Predicts by the nearest class mean."""

    class Config(NearestMeanLearner.Config):
        lr: Rate = 0.1
        augment: bool = False

    scenarios = ("task-incremental", "class-incremental")
    needs_new_classes = True

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.teacher = MeanTeacher(rate=1)  # a copy, whenever it follows the network
        self.old_writes = Counter()

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.teacher.grow(self.net)

    def observe(self, batch: Batch) -> Losses:
        assert batch.task is not None
        new = self.layout.outputs(batch.task)
        old_slots, _ = self.memory.split_at(self.old_writes.value)
        for _ in self.updates(batch):
            past = self.memory.draw(self.config.replay_size, old_slots)
            images = self.net.encode(torch.cat([batch.images, *self.views(past)]))
            logits = self.net(images)[:, : new.stop]
            targets = torch.zeros_like(logits)
            if new.start:
                with torch.no_grad():
                    old_logits = self.teacher(self.net, images)[:, : new.start]
                targets[:, : new.start] = old_logits.sigmoid()
            targets[: len(batch)].scatter_(1, batch.labels[:, None], 1)
            loss = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
            losses = self.step({"outputs": loss / len(logits)})
        self.remember(batch)
        return losses

    def end_task(self, task: int) -> None:
        self.teacher.follow(self.net)
        self.old_writes.value = self.memory.writes.value
