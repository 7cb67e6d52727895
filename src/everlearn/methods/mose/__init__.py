"""Yan et al., "Orchestrate latent expertise: advancing online continual learning with
multi-level supervision and reverse self-distillation", 2024."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from everlearn.core.batch import Batch
from everlearn.core.layout import Scenario
from everlearn.core.state import Counter
from everlearn.learner.base import Losses, Setup
from everlearn.learner.nearest_mean import NearestMeanLearner
from everlearn.learner.sgd import Rate
from everlearn.losses.contrastive import supervised_contrastive
from everlearn.methods.mose.network import Experts
from everlearn.methods.registry import register
from everlearn.nn.config import ModelConfig, refuse_model_settings
from everlearn.nn.strong_augment import StrongAugment
from everlearn.optim.optimizer import OptimizerName, WeightDecay

_PER_CLASS = 7  # the most old images in a step, for each class seen
_BALANCED_WEIGHT = 2


@register("mose")
class Mose(NearestMeanLearner):
    """Every stage of the ResNet is trained as an expert, and the shallow ones teach the last."""

    class Config(NearestMeanLearner.Config):
        lr: Rate = 1e-3
        optimizer: OptimizerName = "adam"
        weight_decay: WeightDecay = 1e-4
        replay_size: NonNegativeInt = 64
        """Size of a step's class-balanced set. Its set of the current task is half as large."""
        augment: bool = True
        """Add a mirrored copy of each image, and a cropped copy of both."""
        temperature: PositiveFloat = 0.07
        """Temperature of the contrastive loss."""
        projection_size: PositiveInt = 128
        """Length of the embeddings that the contrastive loss compares."""
        distill_weight: NonNegativeFloat = 1.0
        """Weight of the reverse self-distillation."""

    scenarios = ("task-incremental", "class-incremental")
    needs_new_classes = True
    takes_backbone = False
    net: Experts

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.augment = StrongAugment(
            setup.seed, setup.flip, smallest_area=0.3, jitter_chance=0, grey_chance=0.25
        )
        self.old_writes = Counter()

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        super().require(scenario, model)
        refuse_model_settings(cls.name, model, ("pyramid",), "its experts are a ResNet's stages")

    def build_network(self) -> Experts:
        setup = self.setup
        return Experts(setup.model, setup.image_size, setup.seed, self.config.projection_size)

    def observe(self, batch: Batch) -> Losses:
        losses: Losses = {}
        for _ in self.updates(batch) if len(self.memory) else ():
            new, balanced = map(self.with_copies, self.training_sets(batch))
            features = self.net.experts(torch.cat([new.images, balanced.images]))
            losses = self.step(
                {
                    "labels": self.label_loss(features, new, balanced),
                    "contrastive": self.contrastive_loss(features, _joined(new, balanced).labels),
                    "distill": self.config.distill_weight * self.reverse_distillation(features),
                }
            )
        self.remember(batch)
        return losses

    def end_task(self, task: int) -> None:
        self.old_writes.value = self.memory.writes.value

    def embed(self, images: Tensor) -> Tensor:
        return torch.stack(self.net.experts(images), 1)

    def reverse_distillation(self, features: list[Tensor]) -> Tensor:
        """Each distance is one norm over the whole batch, neither squared nor averaged."""
        student = F.normalize(self.net.student(features[-1]))
        teachers = (F.normalize(shallow.detach()) for shallow in features[:-1])
        return torch.stack([torch.dist(student, teacher) for teacher in teachers]).sum()

    def training_sets(self, batch: Batch) -> tuple[Batch, Batch]:
        """Images of the current task, and a set in which old and new classes are in proportion."""
        assert batch.task is not None
        size, classes = self.config.replay_size, self.layout.outputs(batch.task)
        old_slots, new_slots = self.memory.split_at(self.old_writes.value)
        if not batch.task:
            return _joined(batch, self.memory.draw(size, new_slots)), batch[:0]
        new = _joined(batch, self.memory.draw(max(size // 2 - len(batch), 0), new_slots))
        fresh = batch[: size * (classes.stop - classes.start) // classes.stop]
        old = self.memory.draw(min(size - len(fresh), _PER_CLASS * classes.stop), old_slots)
        return new, _joined(fresh, old)

    def with_copies(self, batch: Batch) -> Batch:
        if not self.config.augment:
            return batch
        if self.setup.flip:
            batch = _joined(batch, Batch(batch.images.flip(3), batch.labels))
        return _joined(batch, Batch(self.augment(batch.images), batch.labels))

    def label_loss(self, features: list[Tensor], new: Batch, balanced: Batch) -> Tensor:
        assert new.task is not None
        current = self.task_mask(new.task)
        terms = []
        for head, expert in zip(self.net.heads, features, strict=True):
            new_logits, balanced_logits = head(expert).split([len(new), len(balanced)])
            terms.append(self.cross_entropy(new_logits.masked_fill(~current, -torch.inf), new))
            terms.append(_BALANCED_WEIGHT * self.cross_entropy(balanced_logits, balanced))
        return torch.stack(terms).sum()

    def contrastive_loss(self, features: list[Tensor], labels: Tensor) -> Tensor:
        terms = [
            supervised_contrastive(project(expert), labels, self.config.temperature)
            for project, expert in zip(self.net.projectors, features, strict=True)
        ]
        return torch.stack(terms).sum()


def _joined(first: Batch, second: Batch) -> Batch:
    images = torch.cat([first.images, second.images])
    return Batch(images, torch.cat([first.labels, second.labels]), first.task)
