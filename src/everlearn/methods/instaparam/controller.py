"""The small network that gives each block's probability for an image."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.flops import count
from everlearn.methods.instaparam.graph import LAYERS
from everlearn.methods.instaparam.layers import MakeNorm
from everlearn.nn.conv import Conv
from everlearn.nn.network import standardise
from everlearn.nn.norms import BatchNorm
from everlearn.nn.norms.base import EPS, MOMENTUM

_WIDTHS = (16, 16, 32, 64)


class Controller(nn.Module):
    def __init__(self, options: int, norm: MakeNorm, spread: float) -> None:
        super().__init__()
        self.stem = nn.Sequential(Conv(3, _WIDTHS[0]), norm(_WIDTHS[0]), nn.ReLU())
        self.blocks = nn.Sequential(*(_Block(*widths) for widths in pairwise(_WIDTHS)))
        self.output = nn.Linear(_WIDTHS[-1], LAYERS * options)
        self.spread = ScoreSpread(LAYERS * options, spread) if spread else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        """C(x), shaped (image, layer, option)."""
        scores = self.output(self.blocks(self.stem(standardise(images))).mean((2, 3)))
        count(2 * len(images) * self.output.weight.numel(), scores)
        return self.spread(scores.float()).sigmoid().unflatten(1, (LAYERS, -1))


class ScoreSpread(nn.Module):
    """Standardises each block's score over images, around an offset that is not trained.

    The controller then chooses which images take a block, and cannot give all the same answer.
    """

    offset: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, blocks: int, spread: float) -> None:
        super().__init__()
        self.spread = spread
        self.register_buffer("offset", torch.zeros(blocks))
        self.register_buffer("running_mean", torch.zeros(blocks))
        self.register_buffer("running_var", torch.ones(blocks))

    def forward(self, scores: Tensor) -> Tensor:
        mean, var = self.running_mean, self.running_var
        alone = len(scores) == 1
        if self.training and alone:  # one image has no spread, so compare it with earlier ones
            var.lerp_((scores[0].detach() - mean).square(), MOMENTUM)
            mean.lerp_(scores[0].detach(), MOMENTUM)
        by_batch = self.training and not alone
        standard = F.batch_norm(scores, mean, var, None, None, by_batch, MOMENTUM, EPS)
        return self.spread * (standard + self.offset)


class _Block(nn.Module):
    """A residual block whose shortcut has no weights: it pools, and appends zero channels."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.stride, self.added = channels // in_channels, channels - in_channels
        self.branch = nn.Sequential(
            Conv(in_channels, channels, 3, self.stride),
            BatchNorm(channels),
            nn.ReLU(),
            Conv(channels, channels),
            BatchNorm(channels),
            nn.ReLU6(),
        )

    def forward(self, x: Tensor) -> Tensor:
        skip = x
        if self.added:
            skip = F.pad(F.avg_pool2d(x, self.stride, ceil_mode=True), (0, 0, 0, 0, 0, self.added))
        return F.relu(self.branch(x) + skip)
