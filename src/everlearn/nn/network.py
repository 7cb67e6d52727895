"""The network that most methods share: a ResNet-18 or a backbone, and a growing head."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from everlearn.core.engine import current_engine
from everlearn.core.seeding import seeded
from everlearn.nn.backbones.backbone import Backbone
from everlearn.nn.config import ModelConfig
from everlearn.nn.head import Head
from everlearn.nn.multiscale import MultiScale
from everlearn.nn.resnet import ResNet


class Encoded(NamedTuple):
    """Images that have been through the part of a network that never trains."""

    maps: Tensor


Images = Tensor | Encoded


def standardise(images: Tensor) -> Tensor:
    """Pixels from 0 to 255, brought to about zero mean and unit variance."""
    return (images - 127.5) / 63.75


@contextmanager
def keeping_modes(module: nn.Module) -> Iterator[None]:
    """After the block, every part returns to the mode that it had: training or evaluation."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    with keeping_modes(module):
        module.eval()
        yield


class Network(nn.Module):
    """`encoder`, `trunk`, `head`. A backbone is an encoder that needs no trunk."""

    def __init__(self, model: ModelConfig, image_size: int, seed: int) -> None:
        super().__init__()
        self.encoder: MultiScale | Backbone | None
        with seeded(seed, "encoder"):
            if model.backbone:
                self.encoder = Backbone(model, image_size, seed)
            else:
                self.encoder = MultiScale(model) if model.encoder else None
        self.trunk: ResNet | None = None
        with seeded(seed, "trunk"):
            if self.encoder is None:
                self.trunk = ResNet(3, model.width, model.norm, model.stem)
                features = self.trunk.features
            elif isinstance(self.encoder, Backbone):
                features = self.encoder.features
            elif model.pyramid == "top-down":
                self.trunk = ResNet(model.width, model.width, model.norm, "3x3")
                features = self.trunk.features
            else:
                features = math.prod(self.encoder.out_shape(image_size))
        self.head = Head(features, seed)

    def grow(self, classes: int) -> None:
        self.head.grow(classes)

    def forward(self, images: Images) -> Tensor:
        return self.forward_groups(images)[0]

    def forward_groups(self, *groups: Images) -> list[Tensor]:
        """Logits for several batches, each normalised with its own batch statistics."""
        return [self.head(features) for features in self.features_groups(*groups)]

    def features_groups(self, *groups: Images) -> list[Tensor]:
        maps = self.input_maps(*groups)
        if self.trunk is None:
            return [group.flatten(1) for group in maps]
        return self.trunk.forward_groups(maps)

    def encode(self, images: Tensor) -> Images:
        """Do the frozen part's work once, for images that will be shown several times."""
        if self.encoder is not None and self.encoder.trainable:
            return images
        return Encoded(self.input_maps(images)[0])

    def input_maps(self, *groups: Images) -> list[Tensor]:
        """What the trunk reads: standardised pixels, or the encoder's merged map."""
        fresh = iter(self._encode([group for group in groups if not isinstance(group, Encoded)]))
        return [group.maps if isinstance(group, Encoded) else next(fresh) for group in groups]

    def _encode(self, groups: list[Tensor]) -> list[Tensor]:
        if self.encoder is None:
            return [standardise(images) for images in groups]
        if len(groups) < 2 or self.encoder.trainable or current_engine() == "plain":
            return [self.encoder(images) for images in groups]
        # A frozen encoder has no batch statistics, so the groups can share a pass.
        return list(self.encoder(torch.cat(groups)).split([len(images) for images in groups]))
