"""The views of `encoders/views.py` in torch, for any network that shows its maps."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.encoders.views import (
    EDGE_CELLS,
    EDGE_PIXELS,
    GRID,
    GRID_CHANNELS,
    ORIENTATIONS,
    WIDEST,
    projection,
    shares,
)


def texture(*maps: Tensor) -> Tensor:
    """The mean and the spread of each channel, wherever in the image."""
    parts = []
    for each in maps:
        mean = each.mean((2, 3), keepdim=True)
        parts += [mean, ((each - mean).square().mean((2, 3)) + 1e-8).sqrt()]
    return _narrowed(_joined(parts), WIDEST)


def peaks(*maps: Tensor) -> Tensor:
    """The strongest response of each channel, so that a small detail is not averaged away."""
    return _narrowed(_joined([each.amax((2, 3)) for each in maps]), WIDEST)


def layout(*maps: Tensor) -> Tensor:
    """What is where, on a coarse grid."""
    cells = (_pooled(each, GRID, blend=False).permute(0, 2, 3, 1) for each in maps)
    return _joined([_narrowed(each, GRID_CHANNELS) for each in cells])


def edges(pixels: Tensor) -> Tensor:
    """A histogram of oriented gradients, which needs no weights."""
    small = F.pad(_pooled(pixels, EDGE_PIXELS, blend=False), (1, 1, 1, 1), mode="replicate")
    across = (small[..., 1:-1, 2:] - small[..., 1:-1, :-2])[:, :, None]
    down = (small[..., 2:, 1:-1] - small[..., :-2, 1:-1])[:, :, None]
    strength = (across.square() + down.square() + 1e-6).sqrt()
    angles = torch.arange(ORIENTATIONS).view(-1, 1, 1).to(pixels) * (math.pi / ORIENTATIONS)
    # A high power of the cosine is a smooth bin, about 30 degrees wide.
    alignment = ((across * angles.cos() + down * angles.sin()) / strength) ** 16
    cells = _pooled((strength * alignment).sum(1), EDGE_CELLS, blend=True)
    energy = F.avg_pool2d(cells.square().sum(1, keepdim=True), 3, 1, 1, count_include_pad=False)
    return (cells / (energy + 1e-4).sqrt() + 1e-3).sqrt().flatten(1)


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat([F.normalize(part.flatten(1), dim=1) for part in parts], dim=1)


def _narrowed(values: Tensor, width: int) -> Tensor:
    if values.shape[-1] <= width:
        return values
    return values @ torch.from_numpy(projection(int(values.shape[-1]), width)).to(values)


def _pooled(maps: Tensor, cells: int, blend: bool) -> Tensor:
    rows, columns = (
        torch.from_numpy(shares(int(side), cells, blend)).to(maps) for side in maps.shape[2:]
    )
    return rows.T @ (maps @ columns)
