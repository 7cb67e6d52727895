"""DualNet's fast network, and the projector and loss that train its slow one."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.flops import count
from everlearn.core.seeding import seeded
from everlearn.nn.config import ModelConfig
from everlearn.nn.conv import Conv
from everlearn.nn.network import Images, Network
from everlearn.nn.resnet import ResNet, Unit


class FastAndSlow(Network):
    """The shared ResNet is the slow network. Each of its stages gates one fast block."""

    trunk: ResNet

    def __init__(self, model: ModelConfig, image_size: int, seed: int) -> None:
        super().__init__(model, image_size, seed)
        stem, widths = self.trunk.stem.conv, self.trunk.widths
        # Each fast block pools by as much as the slow stage beside it shrinks its input.
        self.strides = (stem.stride[0] * (2 if self.trunk.pooled else 1), 2, 2, 2)
        self.fast = nn.ModuleList()
        with seeded(seed, "fast"):
            for before, channels in zip((stem.in_channels, *widths[:-1]), widths, strict=True):
                conv = Conv(before, channels)
                conv.bias = nn.Parameter(torch.zeros(channels))
                self.fast.append(Unit(conv, model.norm))
        with seeded(seed, "projector"):
            self.projector = nn.Sequential(
                Conv(widths[3], widths[2], 1),
                nn.BatchNorm2d(widths[2], track_running_stats=False),
                nn.ReLU(),
                Conv(widths[2], widths[3], 1),
            )

    def features_groups(self, *groups: Images) -> list[Tensor]:
        maps = self.input_maps(*groups)
        return list(map(self._gated, maps, self.trunk.stages_groups(maps)))

    def project_groups(self, *groups: Images) -> list[Tensor]:
        """The slow network's projections. Each group needs two images or more."""
        features = self.trunk.forward_groups(self.input_maps(*groups))
        return [self.projector(group[:, :, None, None]).flatten(1) for group in features]

    def slow_parts(self) -> list[nn.Module]:
        return [part for part in (self.encoder, self.trunk, self.projector) if part is not None]

    def _gated(self, x: Tensor, stages: list[Tensor]) -> Tensor:
        for block, stride, slow in zip(self.fast, self.strides, stages, strict=True):
            x = F.max_pool2d(block(x), stride, ceil_mode=True) * slow
        return x.mean((2, 3))


def barlow_twins(first: Tensor, second: Tensor, redundancy_weight: float) -> Tensor:
    """How far the cross-correlation of two views' projections is from the identity."""
    first, second = (F.batch_norm(view, None, None, training=True) for view in (first, second))
    correlation = first.T @ second / len(first)
    count(2 * len(first) * correlation.numel(), correlation)
    agreement = correlation.diagonal()
    redundancy = correlation.square().sum() - agreement.square().sum()
    return (agreement - 1).square().sum() + redundancy_weight * redundancy
