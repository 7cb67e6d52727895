"""The meta-graph: a stem, eight layers of options, and a head.

Paths are boolean (image, layer, option) tensors on the host.
"""

import math
from collections.abc import Callable, Sequence
from typing import cast

from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.engine import current_engine
from everlearn.core.seeding import seeded
from everlearn.losses.ewc import WHOLE, Region
from everlearn.methods.instaparam.layers import Branch, Layer, MakeNorm, mixes_images
from everlearn.nn.config import ModelConfig
from everlearn.nn.conv import Conv
from everlearn.nn.head import Head
from everlearn.nn.multiscale import MultiScale
from everlearn.nn.network import standardise
from everlearn.nn.norms import Norm, make_norm
from everlearn.nn.norms.image import GroupNorm
from everlearn.optim.gradients import trainable

MakeLayer = Callable[[int, int, int, MakeNorm], Layer]

_WIDTHS = (1, 1, 2, 2, 4, 4, 8, 8)
LAYERS = len(_WIDTHS)


def completed(paths: Tensor) -> Tensor:
    """The blocks that run: layers 1, 3, 5 and 7 take the third option if none was picked."""
    paths = paths.clone()
    paths[:, ::2, min(2, paths.shape[2] - 1)] |= ~paths[:, ::2].any(2)
    return paths


def norm_maker(model: ModelConfig, groups: int) -> MakeNorm:
    if model.norm == "gn":
        return lambda channels: GroupNorm(channels, math.gcd(groups, channels))
    return lambda channels: make_norm(model.norm, channels)


class MetaGraph(nn.Module):
    def __init__(self, model: ModelConfig, layer: MakeLayer, norm: MakeNorm, seed: int) -> None:
        super().__init__()
        self.standardises = False
        self.mixes_images = mixes_images(norm(model.width))
        with seeded(seed, "encoder"):
            self.encoder = MultiScale(model) if model.encoder else None
        with seeded(seed, "meta-graph"):
            self.stem = _stem(model, norm)
            widths = [model.width * factor for factor in _WIDTHS]
            self.layers = nn.ModuleList(
                layer(before, after, after // before, norm)
                for before, after in zip([model.width, *widths], widths, strict=False)
            )
        self.head = Head(widths[-1], seed)

    def start_options_at(self, gain: float) -> None:
        """Quiet options make an untrained graph's output depend more on the image than the path."""
        for branch in self.layers.modules():
            if isinstance(branch, Branch):
                for norm in branch.second_norms:
                    nn.init.constant_(cast(Norm, norm).weight, gain)

    def encode(self, images: Tensor) -> Tensor:
        """The work that never trains: what the stem reads."""
        maps = standardise(images) if self.encoder is None else self.encoder(images)
        return maps.contiguous()  # channels-last meets the fault that `library_conv` describes

    def forward(self, stem_output: Tensor, paths: Tensor) -> Tensor:
        return self.head(self.features(stem_output, paths))

    def features(self, x: Tensor, paths: Tensor) -> Tensor:
        sparse = current_engine() == "auto"
        for layer, picks in zip(self.layers, completed(paths).unbind(1), strict=True):
            x = layer(x, picks, sparse)
        pooled = x.mean((2, 3))
        # A sum of options grows with their number, which tells the head nothing about the image.
        return F.layer_norm(pooled, pooled.shape[1:]) if self.standardises else pooled

    def body(self) -> list[nn.Parameter]:
        """The weights that tasks share: all but the head."""
        return trainable(self.stem, self.layers)

    def statistics(self) -> list[Tensor]:
        """The running statistics of the body's norms."""
        buffers = (*self.stem.named_buffers(), *self.layers.named_buffers())
        return [buffer for name, buffer in buffers if "running_" in name]

    def regions(self, body: Sequence[Tensor], paths: Tensor) -> list[Region | None]:
        """The part of each weight of the body that any of these paths uses."""
        used: dict[Tensor, Region] = dict.fromkeys(self.stem.parameters(), WHOLE)
        for module, picked in zip(self.layers, completed(paths).any(0).tolist(), strict=True):
            layer = cast(Layer, module)
            used.update(layer.used([option for option, taken in enumerate(picked) if taken]))
            if layer.shortcut is not None:
                used.update(dict.fromkeys(layer.shortcut.parameters(), WHOLE))
        return [used.get(weight) for weight in body]


def _stem(model: ModelConfig, norm: MakeNorm) -> nn.Sequential:
    in_channels, kind = (model.width, "3x3") if model.encoder else (3, model.stem)
    size, stride = (7, 2) if kind == "7x7-pool" else (3, 1)
    stem = nn.Sequential(Conv(in_channels, model.width, size, stride), norm(model.width), nn.ReLU())
    return stem if kind == "3x3" else stem.append(nn.MaxPool2d(3, 2, 1))
