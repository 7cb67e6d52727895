"""Merge maps of several scales with fixed random projections (MuFAN, section 3.1, appendix C)."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.errors import InputError, unknown_name
from everlearn.core.flops import count
from everlearn.nn.cached import CachedWeights, fast_form_allowed, is_recording

Kind = Literal["top-down", "bottom-up", "standard"]
Size = tuple[int, int]


class Pyramid(CachedWeights):
    """Merges maps with the given `channels`, shallowest first, into one of `out_channels`.

    Each level has half the resolution of the one before. `layers` gives the maps' levels where
    they are not 1, 2, 3, ... Cross-channel mixing (`ccm`) takes level l to `width` × 2^(l-1)
    channels, or keeps the map's own. Cross-scale mixing (`csm`) is a convolution of size
    `csm_kernel` that carries the sum so far to the next level:

    - "top-down" enlarges it, down to level 0: `width` channels at twice the size of level 1;
    - "bottom-up" max-pools it, up to the deepest map;
    - "standard" mixes nothing, and returns the deepest map.

    The projections are drawn from PyTorch's global generator and are never trained.
    """

    def __init__(
        self,
        channels: Sequence[int],
        width: int = 64,
        *,
        kind: Kind = "top-down",
        layers: Sequence[int] | None = None,
        ccm: bool = True,
        ccm_keeps_channels: bool = False,
        csm_kernel: int = 1,
    ) -> None:
        super().__init__()
        if kind not in get_args(Kind):
            raise unknown_name("pyramid", kind, get_args(Kind))
        self.kind, self.channels = kind, list(channels)
        self.layers = list(range(1, len(channels) + 1) if layers is None else layers)
        rising = self.layers == sorted({layer for layer in self.layers if layer >= 1})
        if not channels or len(self.layers) != len(channels) or not rising:
            raise InputError("A pyramid needs one layer for each map, rising from 1 or more.")

        first, last = self.layers[0], self.layers[-1]
        own = dict(zip(self.layers, channels, strict=True))
        mixed = {level: width * 2 ** max(level - 1, 0) for level in range(last + 1)}
        self.ccm = nn.ModuleDict()
        mixes_channels = ccm and kind != "standard"
        if ccm_keeps_channels or not mixes_channels:
            mixed |= own
        if mixes_channels:
            self.ccm.update({str(at): nn.Conv2d(own[at], mixed[at], 1) for at in self.layers})

        routes = {"top-down": range(last, -1, -1), "bottom-up": range(first, last + 1)}
        self.route = list(routes.get(kind, [last]))
        steps = zip(self.route, self.route[1:], strict=False)
        self.csm, padding = nn.ModuleDict(), csm_kernel // 2
        for at, to in steps:
            self.csm[str(to)] = nn.Conv2d(mixed[at], mixed[to], csm_kernel, padding=padding)
        self.foldable = kind == "top-down" and csm_kernel == 1
        self.out_channels = mixed[self.route[-1]]
        self.requires_grad_(False)

    def forward(self, maps: Sequence[Tensor], size: Size | None = None) -> Tensor:
        """`size` is that of the top-down output, where it is not twice that of level 1."""
        if [each.shape[1] if each.ndim == 4 else None for each in maps] != self.channels:
            shapes = [tuple(each.shape) for each in maps]
            raise InputError(f"The pyramid takes maps of {self.channels} channels, not {shapes}.")
        given = dict(zip(self.layers, maps, strict=True))
        sizes = self._sizes(given, size)
        fixed = not any(weight.requires_grad for weight in self.parameters())
        if not fixed:
            self._derived.clear()
        fold = self.foldable and fixed and fast_form_allowed(self.ccm, self.csm)
        merged = self._folded(given, sizes) if fold else self._plain(given, sizes)
        if not is_recording():
            count(len(merged) * self._flops(sizes), merged)
        return merged

    def _sizes(self, given: dict[int, Tensor], size: Size | None) -> dict[int, Size]:
        first = self.layers[0]
        height, width = size or (side * 2**first for side in given[first].shape[2:])
        sizes = {}
        for level in range(self.layers[-1] + 1):
            if level in given:
                height, width = given[level].shape[2:]
            sizes[level] = (height, width)
            height, width = (height + 1) // 2, (width + 1) // 2
        return sizes

    def _flops(self, sizes: dict[int, Size]) -> int:
        return sum(
            2 * conv.get_parameter("weight").numel() * sizes[int(level)][0] * sizes[int(level)][1]
            for level, conv in [*self.ccm.items(), *self.csm.items()]
        )

    def _plain(self, given: dict[int, Tensor], sizes: dict[int, Size]) -> Tensor:
        def mixed(level: int) -> Tensor:
            return self.ccm[str(level)](given[level]) if self.ccm else given[level]

        x = mixed(self.route[0])
        for level in self.route[1:]:
            if self.kind == "top-down":
                x = F.interpolate(x, sizes[level], mode="bilinear", align_corners=True)
            else:
                x = _max_pool(x, sizes[level])
            x = self.csm[str(level)](x)
            if level in given:
                x = x + mixed(level)
        return x

    def _folded(self, given: dict[int, Tensor], sizes: dict[int, Size]) -> Tensor:
        """1×1 convolutions commute with enlargement, so each map needs one, at its own size.

        The work is laid out as (height, width, image, channel), where enlarging along either
        side is one matrix product.
        """
        matrices, bias = self.derive("projections", self._fold_projections)

        def projected(level: int) -> Tensor:
            # Enlargement keeps constants, so the bias can enter at the smallest map.
            shift = bias if level == self.route[0] else None
            y = F.linear(given[level].permute(0, 2, 3, 1), matrices[level], shift)
            return y.permute(1, 2, 0, 3)

        x = projected(self.route[0])
        for level in self.route[1:]:
            (height, width, images, channels), (taller, wider) = x.shape, sizes[level]
            x = self._enlargement(width, wider) @ x.reshape(height, width, images * channels)
            x = self._enlargement(height, taller) @ x.reshape(height, wider * images * channels)
            x = x.view(taller, wider, images, channels)
            if level in given:
                x += projected(level)
        return x.permute(2, 3, 0, 1)

    def _fold_projections(self) -> tuple[dict[int, Tensor], Tensor]:
        """For each map, the product of all projections on its way out; and all biases' sum."""
        like = next(self.parameters())
        onward = torch.eye(self.out_channels).to(like)
        matrices, bias = {}, like.new_zeros(self.out_channels)
        for level in reversed(self.route):
            matrices[level] = onward
            if str(level) in self.ccm:
                weight, shift = self.ccm[str(level)].parameters()
                matrices[level], bias = onward @ weight.flatten(1), bias + onward @ shift
            if str(level) in self.csm:
                weight, shift = self.csm[str(level)].parameters()
                onward, bias = onward @ weight.flatten(1), bias + onward @ shift
        return matrices, bias

    def _enlargement(self, old: int, new: int) -> Tensor:
        """The (new, old) matrix of linear interpolation with aligned corners."""

        def make() -> Tensor:
            like = next(self.parameters())
            basis = torch.eye(old, dtype=like.dtype, device=like.device)[None]
            return F.interpolate(basis, new, mode="linear", align_corners=True)[0].T.contiguous()

        return self.derive((old, new), make)


def _max_pool(x: Tensor, size: Size) -> Tensor:
    if x.is_cpu or not x.requires_grad:
        return F.adaptive_max_pool2d(x, size)
    # On CUDA a gather has a repeatable backward pass, and adaptive pooling has none.
    places = F.adaptive_max_pool2d(x.detach(), size, return_indices=True)[1]
    return x.flatten(2).gather(2, places.flatten(2)).unflatten(2, size)
