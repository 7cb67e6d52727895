"""Several views of one forward pass: MuFAN's multi-scale features, as fixed vectors.

The last layer of an encoder has thrown away position, shape and fine texture, which decide the
class in many fields. Each view keeps one such thing. A map is (batch, patches, channels).
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from everlearn.encoders.graph import Value

WIDEST = 768
GRID, GRID_CHANNELS = 4, 32
EDGE_PIXELS, EDGE_CELLS, ORIENTATIONS = 32, 8, 9
LEAST_VARIANCE = 1e-8


def depths_read(blocks: int, depths: Iterable[int]) -> dict[str, list[int]]:
    """The maps that each view reads, by their depth in a network of so many blocks."""
    shallow, middle, deep = (math.ceil(share * blocks) for share in (0.25, 0.5, 0.75))
    return {
        "summary": list(depths),
        "texture": [shallow, middle],
        "peaks": [middle, deep],
        "layout": [middle, deep],
        "edges": [],
    }


def view_widths(channels: int, summary_parts: int) -> dict[str, int]:
    return {
        "summary": summary_parts * channels,
        "texture": min(4 * channels, WIDEST),
        "peaks": min(2 * channels, WIDEST),
        "layout": 2 * GRID**2 * min(channels, GRID_CHANNELS),
        "edges": ORIENTATIONS * EDGE_CELLS**2,
    }


def texture(maps: list[Value], channels: int) -> Value:
    """The mean and the spread of each channel, wherever in the image."""
    parts = []
    for each in maps:
        deviations = each - each.mean(1, keepdims=True)
        parts += [each.mean(1), ((deviations * deviations).mean(1) + LEAST_VARIANCE).sqrt()]
    return _narrowed(joined(parts), len(parts) * channels, WIDEST)


def peaks(maps: list[Value], channels: int) -> Value:
    """The strongest response of each channel, so that a small detail is not averaged away."""
    return _narrowed(joined([each.max(1) for each in maps]), len(maps) * channels, WIDEST)


def layout(maps: list[Value], channels: int, side: int) -> Value:
    """What is where, on a coarse grid."""
    cells = [_narrowed(cell_shares(side) @ each, channels, GRID_CHANNELS) for each in maps]
    return joined([each.reshape(0, -1) for each in cells])


def edges(pixels: Value, size: int) -> Value:
    """A histogram of oriented gradients, which needs no weights. The pixels are standardised."""
    shrink = shares(size, EDGE_PIXELS, blend=False)
    small = shrink.T @ (pixels @ shrink)
    # The next pixel minus the one before, with the border repeated.
    places, identity = np.arange(EDGE_PIXELS), np.eye(EDGE_PIXELS)
    difference = identity[(places + 1).clip(max=places[-1])] - identity[(places - 1).clip(min=0)]
    across = (small @ difference.T).reshape(0, 3, 1, -1)
    down = (difference @ small).reshape(0, 3, 1, -1)
    strength = (across * across + down * down + 1e-6).sqrt()
    angles = np.arange(ORIENTATIONS)[:, None] * math.pi / ORIENTATIONS
    alignment = (across * np.cos(angles) + down * np.sin(angles)) / strength
    for _ in range(4):  # the cosine's 16th power is a smooth bin, about 30 degrees wide
        alignment = alignment * alignment
    votes = (strength * alignment).sum(1).reshape(0, ORIENTATIONS, EDGE_PIXELS, EDGE_PIXELS)
    blend = shares(EDGE_PIXELS, EDGE_CELLS, blend=True)
    cells = blend.T @ (votes @ blend)
    squares = (cells * cells).sum(1, keepdims=True)
    energy = pixels.graph.node("AveragePool", squares, kernel_shape=[3, 3], pads=[1] * 4)
    return (cells / (energy + 1e-4).sqrt() + 1e-3).sqrt().reshape(0, -1)


def joined(parts: list[Value]) -> Value:
    return parts[0].graph.concat([part.unit() for part in parts], axis=1)


def _narrowed(values: Value, width: int, at_most: int) -> Value:
    return values if width <= at_most else values @ projection(width, at_most)


@cache
def projection(inputs: int, outputs: int) -> np.ndarray:
    """Random orthonormal columns. NumPy's legacy generator never changes, as saved models need."""
    q, r = np.linalg.qr(np.random.RandomState(0).standard_normal((inputs, outputs)))
    return (q * np.sign(r.diagonal())).astype(np.float32)


@cache
def shares(side: int, cells: int, blend: bool) -> np.ndarray:
    """How much each position counts for each cell: by overlap, or by nearness to its middle."""
    start = np.arange(side)[:, None] * cells / side - np.arange(cells)
    end = start + cells / side
    overlap = end.clip(0, 1) - start.clip(0, 1)
    weights = (1 - abs((start + end) / 2 - 0.5)).clip(0) if blend else overlap
    return (weights / weights.sum(0)).astype(np.float32)


def cell_shares(side: int) -> np.ndarray:
    """(cells, patches): averages a square map over each cell of the layout's grid."""
    along_one_side = shares(side, GRID, blend=False).T
    return np.kron(along_one_side, along_one_side)
