"""The views of `encoders/views.py` in torch, for any network that shows its maps."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.encoders.encoding import VIEWS as VIEWS
from everlearn.encoders.encoding import View as View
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
from everlearn.nn.encoders.embedder import Embedder


class ViewEmbedder(Embedder):
    """The views side by side, in the order of `VIEWS`. "summary" is `Embedder`'s own embedding.

    An encoder that does not show its inner maps has only "summary" and "edges".
    """

    def __init__(self, *args: Any, views: Sequence[View] = VIEWS, **kwargs: Any) -> None:
        self.asked = views
        super().__init__(*args, **kwargs)

    @property
    def views(self) -> dict[View, int]:
        """The width of each view."""
        names = self._names()
        others = [name for name in names if name != "summary"]
        split = len(self.widths) - len(others)
        widths = {"summary": sum(self.widths[:split])} | dict(
            zip(others, self.widths[split:], strict=True)
        )
        return {name: widths[name] for name in names}

    def _names(self) -> list[View]:
        possible = VIEWS if self.shows_maps else ("summary", "edges")
        return [name for name in possible if name in self.asked]

    @property
    def shows_maps(self) -> bool:
        return all(
            hasattr(self.network, name) for name in ("forward_intermediates", "feature_info")
        )

    def _taps(self) -> list[int]:
        return [math.ceil(share * len(self.network.feature_info)) for share in (0.25, 0.5, 0.75)]

    def _parts(self, x: Tensor) -> list[Tensor]:
        names = self._names()
        if names == ["summary"]:
            return super()._parts(x)
        if not self.shows_maps:
            return [*(super()._parts(x) if "summary" in names else []), edges(x)]
        return self.parts_from(x, *self.maps(x))

    def maps(self, x: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        """The network's last features, and the maps that the views read, by depth."""
        depths = sorted({*self._taps(), *self.depths})
        indices = [depth - 1 for depth in depths]
        last, maps = self.network.forward_intermediates(x, indices=indices, norm=True)
        return last, dict(zip(depths, maps, strict=True))

    def parts_from(self, x: Tensor, last: Tensor, maps: dict[int, Tensor]) -> list[Tensor]:
        shallow, middle, deep = (maps[depth] for depth in self._taps())
        pooled = [maps[depth].mean((2, 3)) for depth in self.depths]
        parts = {
            "summary": lambda: [self.network.forward_head(last, pre_logits=True), *pooled],
            "texture": lambda: [texture(shallow, middle)],
            "peaks": lambda: [peaks(middle, deep)],
            "layout": lambda: [layout(middle, deep)],
            "edges": lambda: [edges(x)],
        }
        return [part for name in self._names() for part in parts[name]()]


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
