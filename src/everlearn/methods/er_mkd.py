"""Michel et al., "Rethinking momentum knowledge distillation in online continual learning",
2024."""

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.learner.base import Losses, Setup
from everlearn.learner.sgd import Rate
from everlearn.losses.distillation import divergence
from everlearn.methods.er import ReservoirReplay
from everlearn.methods.registry import register
from everlearn.nn.network import evaluating
from everlearn.nn.strong_augment import StrongAugment
from everlearn.nn.teacher import MeanTeacher
from everlearn.optim.gradients import trainable
from everlearn.optim.optimizer import OptimizerName


@register("er-mkd")
class ErMkd(ReservoirReplay):
    """Experience replay on distorted images, taught by a moving average of the network."""

    class Config(ReservoirReplay.Config):
        lr: Rate = 5e-4
        optimizer: OptimizerName = "adam"
        updates: PositiveInt = 1
        replay_size: NonNegativeInt = 64
        augment: bool = True
        """Crop, flip and recolour stream and replayed images."""
        distill_weight: NonNegativeFloat = 5.5
        """Weight of the teacher's loss (λ)."""
        distill_temperature: PositiveFloat = 4.0
        """Softmax temperature of the teacher's loss."""
        teacher_rate: float = Field(0.01, gt=0, le=1)
        """How far the teacher moves towards the student after each step (α)."""
        teacher_start: float = Field(1.0, gt=0, le=1)
        """The teacher's weights start at this share of the student's; the authors' at 0.01."""

    optimizer_key = "adam"

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.augment = StrongAugment(setup.seed, setup.flip, config.augment)
        self.teacher = MeanTeacher(config.teacher_rate, config.teacher_start)
        self.grow(self.layout)  # so that the teacher can answer before any class is known

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.teacher.grow(self.net)
        self.optimizer.grow(self.optimized_weights())

    def optimized_weights(self) -> list[Tensor]:
        return [*trainable(self)]

    def rehearse(self, batch: Batch) -> Losses:
        weight, temperature = self.config.distill_weight, self.config.distill_temperature
        for _ in self.updates(batch):
            past = self.memory.sample(self.config.replay_size)
            images = torch.cat([batch.images, past.images])
            joined = Batch(images, torch.cat([batch.labels, past.labels]))
            distorted = self.net.encode(self.augment(images))
            with torch.no_grad():
                targets = self.teacher(self.net, distorted)
            views = self.net.forward_groups(distorted, images)
            mask = self.class_mask(joined.labels)
            first, second = (divergence(logits, targets, mask, temperature) for logits in views)
            losses = self.step(
                {
                    "labels": self.cross_entropy(views[0], joined),
                    "distill": weight * temperature**2 * ((first + second) / 2),
                }
            )
        return losses

    def step(self, losses: Losses) -> Losses:
        losses = super().step(losses)
        self.teacher.follow(self.net)
        return losses

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        with evaluating(self.net):
            return self.within(self.teacher(self.net, images, student_share=0.5), task)
