"""One layer of the meta-graph: the sum of the options that each image picked.

`picks` is a boolean (image, option) matrix on the host. A sparse pass runs each option on the
images that picked it. A dense pass runs it on all and masks the result. Both count the FLOPs
of the sparse one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.engine import current_engine
from everlearn.core.flops import count
from everlearn.core.state import to_device
from everlearn.kernels.tiny_maps import is_tiny, tiny_conv
from everlearn.losses.ewc import WHOLE, Region
from everlearn.nn.conv import Conv
from everlearn.nn.norms import Norm
from everlearn.nn.norms.image import GroupNorm

MakeNorm = Callable[[int], Norm]
Used = Iterator[tuple[Tensor, Region]]


class Branch(nn.Module):
    """Convolution, norm, ReLU, convolution, norm. It can run on a central crop of its kernels."""

    def __init__(
        self,
        in_channels: int,
        channels: int,
        stride: int,
        sizes: Sequence[int],
        groups: tuple[int, int],
        norm: MakeNorm,
    ) -> None:
        super().__init__()
        self.sizes = sorted(set(sizes))
        self.size = size = self.sizes[-1]
        # A narrow network may not divide into as many groups as were asked for.
        first, second = math.gcd(groups[0], in_channels, channels), math.gcd(groups[1], channels)
        self.first = nn.Conv2d(in_channels, channels, size, stride, groups=first, bias=False)
        self.second = nn.Conv2d(channels, channels, size, groups=second, bias=False)
        # The crops share their norms, unless those keep running statistics, which fit only one.
        copies = len(self.sizes) if mixes_images(norm(channels)) else 1
        self.first_norms = nn.ModuleList(norm(channels) for _ in range(copies))
        self.second_norms = nn.ModuleList(norm(channels) for _ in range(copies))

    def forward(self, x: Tensor, size: int, rows: Tensor | None = None) -> Tensor:
        """With `rows`, only those images enter batch statistics, and only their output counts."""
        first_norm, second_norm = self._norms(size)
        x = F.relu(_normalise(first_norm, self._convolve(self.first, x, size), rows))
        return _normalise(second_norm, self._convolve(self.second, x, size), rows)

    def flops_per_pixel(self, size: int) -> int:
        return (
            2 * (self.first.weight.numel() + self.second.weight.numel()) * size**2 // self.size**2
        )

    def used(self, sizes: Sequence[int]) -> Used:
        for conv in (self.first, self.second):
            yield conv.weight, self._crop(max(sizes))
        for norm in (norm for size in sizes for norm in self._norms(size)):
            yield from ((weight, WHOLE) for weight in norm.parameters())

    def _norms(self, size: int) -> tuple[Norm, Norm]:
        own = self.sizes.index(size) if len(self.first_norms) > 1 else 0
        return cast(Norm, self.first_norms[own]), cast(Norm, self.second_norms[own])

    def _convolve(self, conv: nn.Conv2d, x: Tensor, size: int) -> Tensor:
        kernel = conv.weight if size == self.size else conv.weight[self._crop(size)]
        if current_engine() == "auto" and is_tiny(x, conv.stride[0]):
            return tiny_conv(x, kernel, conv.stride[0], conv.groups)
        return F.conv2d(x, kernel, None, conv.stride, size // 2, groups=conv.groups)

    def _crop(self, size: int) -> Region:
        middle = slice((self.size - size) // 2, (self.size + size) // 2)
        return ..., middle, middle


class Layer(nn.Module):
    """An image that picks nothing passes unchanged, which the caller allows only at stride 1."""

    def __init__(
        self, channels: int, stride: int, kernels: Sequence[int], shortcut: nn.Module | None
    ) -> None:
        super().__init__()
        self.channels, self.stride, self.kernels = channels, stride, kernels
        self.shortcut = shortcut

    def branch(self, option: int) -> Branch:
        raise NotImplementedError

    def used(self, options: Sequence[int]) -> Used:
        """The parts of the weights that these options compute with."""
        raise NotImplementedError

    def passed_through(self, x: Tensor, picks: Tensor) -> Tensor:
        """`x` for the images that picked nothing, and zero for the others."""
        idle = ~picks.any(1)
        if idle.any():
            return x * _mask(idle, x)
        height, width = (-(-extent // self.stride) for extent in x.shape[2:])
        return x.new_zeros(len(x), self.channels, height, width)

    def add_picked(
        self, total: Tensor, x: Tensor, picks: Tensor, sparse: bool, skip: Tensor | None = None
    ) -> Tensor:
        """Add ReLU(branch + skip) of every picked option to `total`, in place."""
        flops = 0
        for option, images in enumerate(picks.sum(0).tolist()):
            flops += images * self.branch(option).flops_per_pixel(self.kernels[option])
            rows = to_device(picks[:, option].nonzero()[:, 0], x.device)
            if not sparse:
                total += self._option(option, x, skip, rows) * _mask(picks[:, option], x)
            elif images == len(x):
                total += self._option(option, x, skip)
            elif images:
                own_skip = None if skip is None else skip.index_select(0, rows)
                total.index_add_(0, rows, self._option(option, x.index_select(0, rows), own_skip))
        count(flops * total.shape[2] * total.shape[3], total)
        return total

    def _option(
        self, option: int, x: Tensor, skip: Tensor | None, rows: Tensor | None = None
    ) -> Tensor:
        y = self.branch(option)(x, self.kernels[option], rows)
        return F.relu(y if skip is None else y + skip, inplace=True)


class BlockLayer(Layer):
    """Every option has weights of its own."""

    def __init__(
        self,
        in_channels: int,
        channels: int,
        stride: int,
        norm: MakeNorm,
        *,
        kernels: Sequence[int],
        groups: Sequence[int],
        shortcut: bool,
    ) -> None:
        skip = _shortcut(in_channels, channels, stride, norm) if shortcut else None
        super().__init__(channels, stride, kernels, skip)
        self.blocks = nn.ModuleList(
            Branch(in_channels, channels, stride, [size], (1, second), norm)
            for size, second in zip(kernels, groups, strict=True)
        )

    def forward(self, x: Tensor, picks: Tensor, sparse: bool) -> Tensor:
        total = self.passed_through(x, picks) if self.shortcut is None else self.shortcut(x).clone()
        return self.add_picked(total, x, picks, sparse)

    def branch(self, option: int) -> Branch:
        return cast(Branch, self.blocks[option])

    def used(self, options: Sequence[int]) -> Used:
        for option in options:
            yield from self.branch(option).used([self.kernels[option]])


class SuperkernelLayer(Layer):
    """The options are crops of one pair of kernels. They share the shortcut."""

    shortcut: nn.Module

    def __init__(
        self,
        in_channels: int,
        channels: int,
        stride: int,
        norm: MakeNorm,
        *,
        kernels: Sequence[int],
        groups: int,
    ) -> None:
        super().__init__(channels, stride, kernels, _shortcut(in_channels, channels, stride, norm))
        self.block = Branch(in_channels, channels, stride, kernels, (groups, groups), norm)

    def forward(self, x: Tensor, picks: Tensor, sparse: bool) -> Tensor:
        return self.add_picked(self.passed_through(x, picks), x, picks, sparse, self.shortcut(x))

    def branch(self, option: int) -> Branch:
        return self.block

    def used(self, options: Sequence[int]) -> Used:
        if options:
            yield from self.block.used([self.kernels[option] for option in options])


def _shortcut(in_channels: int, channels: int, stride: int, norm: MakeNorm) -> nn.Module:
    if stride == 1:
        return nn.Identity()
    return nn.Sequential(Conv(in_channels, channels, 1, stride), norm(channels))


def _normalise(norm: Norm, x: Tensor, rows: Tensor | None) -> Tensor:
    if rows is None or not (norm.training and mixes_images(norm)):
        return norm(x)
    return x.index_copy(0, rows, norm(x[rows]).to(x)) if len(rows) else x


def mixes_images(norm: Norm) -> bool:
    return not isinstance(norm, GroupNorm)


def _mask(chosen: Tensor, like: Tensor) -> Tensor:
    return to_device(chosen, like.device).to(like.dtype)[:, None, None, None]
