"""Jung et al., "New insights for the stability-plasticity dilemma in online continual learning".

The encoder, its multi-scale module and SPN are settings of the shared network, so that any
method can use them. What is left here is the objective, eq. 4: cross-entropy on the stream and
on replayed images, plus two distillation losses. The point-wise one holds each stored image near
the logits recorded when its task ended, and the structure-wise one holds the relations between
stored images of different tasks.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.core.state import Counter
from everlearn.learner.base import Losses, Setup
from everlearn.learner.sgd import MemorySize, ReplayLearner
from everlearn.losses.distillation import DistillationConfig, distillation, divergence
from everlearn.losses.relations import RelationConfig, Relations
from everlearn.memory.slots import Replay, Slots
from everlearn.methods.registry import register
from everlearn.nn.augment import Augment

_NEVER = -1e4  # a logit whose probability is zero, and whose logarithm is finite


class GroupAugment(Augment):
    """One draw for all the images, as in the authors' code."""

    def forward(self, images: Tensor) -> Tensor:
        if not len(images):
            return images
        return super().forward(images.flatten(0, 1)[None]).view(images.shape)


@register("mufan")
class Mufan(ReplayLearner):
    """Replay and two distillation losses, on multi-scale features from a frozen encoder."""

    class Config(RelationConfig, DistillationConfig, ReplayLearner.Config):
        updates: PositiveInt = 2
        memory_per_task: MemorySize = 50
        """Images kept of each task."""
        memory_size: MemorySize = 1000
        """Task-free only: images kept in all, in a reservoir."""
        replay_size: NonNegativeInt = 50
        classes_per_task: PositiveInt = 5
        """Task-free only: this many classes in memory count as one task (the criterion S)."""
        augment_each_image: bool = True
        """Draw a crop and flip for each image; if false, one for each group of images."""
        distill_per_image: NonNegativeFloat | None = None
        """Task-free only: weight of an image's divergence. Unset: distill_weight / classes."""
        distill_new_classes: bool = False
        """Task-free only: classes newer than an image's targets count, with a target of zero."""

    model_defaults: ClassVar[Mapping[str, Any]] = {
        "encoder": "timm/resnet18.a1_in1k",
        "norm": "spn",
    }

    takes_backbone = False

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        if not config.augment_each_image:
            self.augment = GroupAugment(setup.seed, setup.flip, config.augment)
        self.relations = Relations(config, setup.seed, self.multi_head)
        self.most_classes = Counter()

    def build_memory(self) -> Slots:
        if self.setup.scenario == "task-free":
            return self.reservoir(self.config.memory_size, keeps_logits=True)
        return self.ring(self.config.memory_per_task, keeps_logits=True)

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.relations.grow(layout, self.memory)

    def observe(self, batch: Batch) -> Losses:
        written = self.memory.add(batch)
        if batch.task is None:
            self.record_if_classes_rose(written)
        config, stream = self.config, self.net.encode(batch.images)
        for _ in self.updates(batch):
            past = self.memory.sample(config.replay_size, before=batch.task)
            pairs = self.relations.draw(self.memory)
            views = self.views(past, *map(self.memory.read, pairs.anchors.values()))
            new_logits, past_logits, *anchor_logits = self.net.forward_groups(stream, *views)
            losses = self.step(
                {
                    "stream": self.cross_entropy(new_logits, batch),
                    "replay": self.cross_entropy(past_logits, past),
                    "distill": self.distillation_loss(past_logits, past),
                    "relation": self.relations.loss(pairs, anchor_logits),
                }
            )
        return losses

    def end_task(self, task: int) -> None:
        self.record_task_targets(task)
        self.relations.record_tasks(self.memory, task + 1, self.teacher_logits)

    def distillation_loss(self, logits: Tensor, past: Replay) -> Tensor:
        config, task_free = self.config, self.setup.scenario == "task-free"
        targets, mask = past.logits, past.recorded & self.class_mask(past.labels)
        if task_free and config.distill_new_classes:
            targets = targets.masked_fill(~mask, _NEVER)
            mask = mask.any(1, keepdim=True).expand_as(mask)
        arguments = logits, targets, mask, config.distill_temperature
        if task_free and config.distill_per_image is not None and config.distill_weight:
            return config.distill_per_image * divergence(*arguments)
        return config.distill_weight * distillation(*arguments)

    def record_if_classes_rose(self, written: list[int]) -> None:
        """Appendix F: a new class in memory stands in for the end of a task."""
        labels = self.memory.labels.tolist()
        filled = self.memory.filled()
        classes = len({labels[slot] for slot in filled})
        if classes <= self.most_classes.value:
            return
        self.most_classes.value = classes
        # The network has not yet learned the images that came just now, so it cannot teach them.
        order = torch.randperm(len(filled), generator=self.relations.anchor_dice.roll()).tolist()
        learned = [filled[index] for index in order if filled[index] not in written]
        known = 1 + max((labels[slot] for slot in learned), default=-1)
        self.record_targets(learned, known)
        self.relations.record(
            self.memory, self.pseudo_tasks(learned, labels), known, self.teacher_logits
        )

    def pseudo_tasks(self, slots: list[int], labels: list[int]) -> list[list[int]]:
        """Anchors for each run of S classes (eq. 11), shared evenly between its classes."""
        size = self.config.classes_per_task
        per_class = max(1, self.config.relation_samples // size)
        by_class: dict[int, list[int]] = {}
        for slot in slots:
            by_class.setdefault(labels[slot], []).append(slot)
        chosen = [by_class[label][:per_class] for label in sorted(by_class)]
        return [
            [slot for anchors in chosen[task * size : (task + 1) * size] for slot in anchors]
            for task in range(len(chosen) // size)
        ]
