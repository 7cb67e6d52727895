"""The small network that gives each block's probability for an image."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.flops import count
from everlearn.methods.instaparam.graph import LAYERS
from everlearn.methods.instaparam.layers import MakeNorm
from everlearn.nn.conv import Conv
from everlearn.nn.network import standardise
from everlearn.nn.norms import BatchNorm

_WIDTHS = (16, 16, 32, 64)


class Controller(nn.Module):
    def __init__(self, options: int, norm: MakeNorm) -> None:
        super().__init__()
        self.stem = nn.Sequential(Conv(3, _WIDTHS[0]), norm(_WIDTHS[0]), nn.ReLU())
        self.blocks = nn.Sequential(*(_Block(*widths) for widths in pairwise(_WIDTHS)))
        self.output = nn.Linear(_WIDTHS[-1], LAYERS * options)
        self.spread: nn.Module = nn.Identity()  # the guided variants standardise the scores

    def forward(self, images: Tensor) -> Tensor:
        """C(x), shaped (image, layer, option)."""
        scores = self.output(self.blocks(self.stem(standardise(images))).mean((2, 3)))
        count(2 * len(images) * self.output.weight.numel(), scores)
        return self.spread(scores.float()).sigmoid().unflatten(1, (LAYERS, -1))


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
