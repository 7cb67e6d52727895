"""Caccia et al., "New insights on reducing abrupt representation change in online continual
learning", 2022."""

from dataclasses import replace

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.core.state import pad_to
from everlearn.learner.base import Losses, Setup
from everlearn.learner.sgd import Rate
from everlearn.methods.er import ReservoirReplay
from everlearn.methods.registry import register
from everlearn.nn.head import CosineHead
from everlearn.nn.network import Network


@register("er-ace")
class ErAce(ReservoirReplay):
    """Experience replay in which new images do not push down the old classes."""

    class Config(ReservoirReplay.Config):
        lr: Rate = 0.03
        updates: PositiveInt = 2
        augment: bool = True
        """Crop and flip stream and replayed images."""
        cosine_scale: PositiveFloat = 10.0
        """A logit is this times the cosine between an image's features and a class's weights."""

    seen: Tensor

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.register_buffer("seen", torch.zeros(0, dtype=torch.bool))

    def build_network(self) -> Network:
        net = super().build_network()
        net.head = CosineHead(net.head.features, self.setup.seed, self.config.cosine_scale)
        return net

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        pad_to(self.seen, layout.classes)

    def rehearse(self, batch: Batch) -> Losses:
        self.seen.index_fill_(0, batch.labels, True)
        return super().rehearse(replace(batch, images=self.augment(batch.images)))

    def stream_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        seen_but_absent = self.seen.index_fill(0, batch.labels, False)
        return self.cross_entropy(logits.masked_fill(seen_but_absent, -torch.inf), batch)
