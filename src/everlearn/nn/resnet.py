"""The ResNet-18 trunk that the methods share.

`forward` of each part is the plain engine. `forward_joined` is the fast one: it takes all groups
as one (height, width, image, channel) map, and the number of images in each.
"""

from collections.abc import Sequence
from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.core.flops import count, counting
from everlearn.kernels import joined
from everlearn.kernels.normalise import normalise
from everlearn.nn.cached import fast_form_allowed, has_hooks
from everlearn.nn.config import NormName, Stem
from everlearn.nn.conv import Conv
from everlearn.nn.norms import make_norm

# A lone group with fewer values in its first stage cannot repay the fast engine's extra calls.
_FEW_VALUES = 100_000


class Unit(nn.Module):
    """A convolution and its normalisation, then an optional shortcut and ReLU."""

    def __init__(self, conv: Conv, norm: NormName, relu: bool = True) -> None:
        super().__init__()
        self.conv = conv
        self.norm = make_norm(norm, conv.out_channels)
        self.relu = relu

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        return self._finish(self.norm(self.conv(x)), shortcut)

    def _finish(self, x: Tensor, shortcut: Tensor | None) -> Tensor:
        if shortcut is not None:
            x = x + shortcut
        return F.relu(x) if self.relu else x

    def forward_joined(
        self, x: Tensor, sizes: tuple[int, ...], shortcut: Tensor | None = None
    ) -> Tensor:
        x = joined.conv(x, self.conv.weight, self.conv.stride[0])
        count(self.conv.flops(x))
        if self.norm.in_library and not joined.uses_cpu_kernels(x):
            return self._finish(joined.by_group(self.norm, x, sizes), shortcut)
        return normalise(x, sizes, self.norm.scale_shift, shortcut, self.relu)


class Block(nn.Module):
    def __init__(self, in_channels: int, channels: int, stride: int, norm: NormName) -> None:
        super().__init__()
        self.first = Unit(Conv(in_channels, channels, 3, stride), norm)
        self.second = Unit(Conv(channels, channels, 3), norm)
        self.shortcut = None
        if stride > 1:
            self.shortcut = Unit(Conv(in_channels, channels, 1, stride), norm, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), x if self.shortcut is None else self.shortcut(x))

    def forward_joined(self, x: Tensor, sizes: tuple[int, ...]) -> Tensor:
        shortcut = x if self.shortcut is None else self.shortcut.forward_joined(x, sizes)
        return self.second.forward_joined(self.first.forward_joined(x, sizes), sizes, shortcut)


class ResNet(nn.Module):
    """ResNet-18 without a head: images or feature maps in, pooled features out."""

    def __init__(self, in_channels: int, width: int, norm: NormName, stem: Stem) -> None:
        super().__init__()
        self.widths = (width, 2 * width, 4 * width, 8 * width)
        self.features = self.widths[-1]
        self.pooled = stem != "3x3"
        size, stride = (7, 2) if stem == "7x7-pool" else (3, 1)
        self.stem_shrink = stride * (2 if self.pooled else 1)
        self.stem = Unit(Conv(in_channels, width, size, stride), norm)
        self.blocks = nn.ModuleList()
        for stage, channels in enumerate(self.widths):
            before, stride = (channels // 2, 2) if stage else (channels, 1)
            self.blocks.append(Block(before, channels, stride, norm))
            self.blocks.append(Block(channels, channels, 1, norm))

    def forward(self, x: Tensor) -> Tensor:
        return self.stages_groups([x])[0][-1].mean((2, 3))

    def forward_groups(self, groups: Sequence[Tensor]) -> list[Tensor]:
        """Each group's pooled features. A group keeps its own batch statistics."""
        if has_hooks(self):
            return [self(group) for group in groups]
        return [stages[-1].mean((2, 3)) for stages in self.stages_groups(groups)]

    def stages_groups(self, groups: Sequence[Tensor]) -> list[list[Tensor]]:
        """Each group's four stage maps, as (images, channels, height, width)."""
        if not self._joins(groups):
            return self._stages_apart(groups)
        sizes = [len(group) for group in groups]
        with counting() as tally:
            maps = self._stages_joined(joined.join(groups), tuple(size for size in sizes if size))
        split = [[joined.swap_axes(part) for part in stage.split(sizes, 2)] for stage in maps]
        # Counted by group, as on the plain engine: a group that no loss uses costs no backward.
        for last in split[-1]:
            count(tally.flops // sum(sizes) * len(last), last)
        return [list(stages) for stages in zip(*split, strict=True)]

    def _joins(self, groups: Sequence[Tensor]) -> bool:
        if not fast_form_allowed(self.stem, self.blocks) or any(x.is_mps for x in groups):
            return False
        sizes = [len(group) for group in groups if len(group)]
        if not sizes or len({group.shape[1:] for group in groups}) > 1:
            return False
        height, width = groups[0].shape[2:]
        values = sum(sizes) * height * width * self.widths[0] // self.stem_shrink**2
        return values >= _FEW_VALUES or (len(sizes) > 1 and sum(sizes) >= 4)

    def _stages_apart(self, groups: Sequence[Tensor]) -> list[list[Tensor]]:
        """An empty group, which not every device can process, takes its shapes from the first."""
        maps: list[list[Tensor]] = []
        for group in groups:
            if maps and not len(group) and group.shape[1:] == groups[0].shape[1:]:
                maps.append([stage.detach()[:0] for stage in maps[0]])
            else:
                maps.append(self._stages(group))
        return maps

    def _stages(self, x: Tensor) -> list[Tensor]:
        x = self.stem(x)
        if self.pooled:
            x = F.max_pool2d(x, 3, 2, 1)
        maps = []
        for block in self.blocks:
            x = block(x)
            maps.append(x)
        return maps[1::2]

    def _stages_joined(self, x: Tensor, sizes: tuple[int, ...]) -> list[Tensor]:
        x = self.stem.forward_joined(x, sizes)
        if self.pooled:
            x = joined.max_pool(x)
        maps = []
        for block in self.blocks:
            x = cast(Block, block).forward_joined(x, sizes)
            maps.append(x)
        return maps[1::2]
