"""Mai et al., "Supervised contrastive replay: revisiting the nearest class mean classifier in
online class-incremental continual learning", 2021."""

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from everlearn.core.batch import Batch
from everlearn.core.seeding import seeded
from everlearn.learner.base import Losses, Setup
from everlearn.learner.nearest_mean import NearestMeanLearner
from everlearn.learner.sgd import Rate
from everlearn.losses.contrastive import supervised_contrastive
from everlearn.methods.registry import register
from everlearn.nn.conv import Linear
from everlearn.nn.network import Network
from everlearn.nn.strong_augment import StrongAugment


@register("scr")
class Scr(NearestMeanLearner):
    """Replay with a supervised contrastive loss. Predicts by the nearest class mean."""

    class Config(NearestMeanLearner.Config):
        lr: Rate = 0.1
        replay_size: NonNegativeInt = 100
        augment: bool = True
        """Crop, flip and recolour the second view of each image."""
        temperature: PositiveFloat = 0.1
        """Temperature of the contrastive loss."""
        projection_size: PositiveInt = 128
        """Length of the embeddings that the contrastive loss compares."""

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.augment = StrongAugment(setup.seed, setup.flip, config.augment)

    def build_network(self) -> Network:
        net = super().build_network()
        net.head.requires_grad_(False)  # no classifier is trained
        features, size = net.head.features, self.config.projection_size
        with seeded(self.setup.seed, "projector"):
            layers = Linear(features, features), nn.ReLU(), Linear(features, size)
        net.projector = nn.Sequential(*layers)
        return net

    def observe(self, batch: Batch) -> Losses:
        losses: Losses = {}
        for _ in self.updates(batch) if len(self.memory) else ():
            past = self.memory.sample(self.config.replay_size)
            images = torch.cat([past.images, batch.images])
            labels = torch.cat([past.labels, batch.labels]).repeat(2)
            features = torch.cat(self.net.features_groups(images, self.augment(images)))
            embeddings = self.net.get_submodule("projector")(features)
            loss = supervised_contrastive(embeddings, labels, self.config.temperature)
            losses = self.step({"contrastive": loss})
        self.remember(batch)
        return losses
