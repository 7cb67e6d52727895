"""Where an image's patches are taken from, as an ONNX graph that models and exports share.

Usually they tile the image. A long part on a plain background would get few of them, and would
look different at each angle. So it is turned upright and gets them all. What lies around it is read
at half the usual detail, since a plain "background" may be the product itself.

Points are (x, y) from the middle of the image, in cells: the patches that would tile it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from everlearn.encoders.dinov2 import PATCH

if TYPE_CHECKING:
    from everlearn.encoders.graph import Value

ZOOM = 2
"""The most that a part is enlarged. The enlarged image has so many times the tiled one's sides."""
PART_CONTRAST, BORDER_CONTRAST = 50, 12
"""From the border's mean colour, of 255: a part differs by more, the border on average by less."""
LEAST_LENGTH = 2
"""Of a long part, in its widths. A rounder one has no axis that can be told reliably."""
LEAST_AREA, MOST_AREA = 0.01, 0.5
"""As shares of the image: of the part, and of the box around it."""

_LEAST_INSIDE = 0.25
"""Cells from the image's edge to the middle of a patch that is read."""
_MARGIN = 0.8
"""Cells between the part and each side of its box."""
_SAMPLES = 4
"""Along a cell, when looking for the part."""
_FARTHEST = 5
"""Standard deviations from the part's middle. What lies farther is dust."""
# A part that is alike at both ends keeps to this direction, which few mountings are square to.
_USUAL_DIRECTION, _LEAST_WIDENING = np.array([[0.87, 0.5]], np.float32), 0.15
_REACH, _COARSE_REACH = 0.75, 1.0
"""A patch marks the cells whose middles are nearer than this to its own."""


class Box(NamedTuple):
    middle: Value
    """(1, 2)"""
    axes: Value
    """(2, 2): its own x and y, as rows of length 1."""
    sides: Value
    """(2,)"""


class Layout(NamedTuple):
    pixels: Value
    """(1, 3, patches × PATCH, PATCH)"""
    grids: list[Value]
    """int64 (columns, rows): of the tiles, of the part, and of what lies around it."""
    is_read: Value
    """bool, for each patch of those grids in turn."""
    covers: Value
    """bool (rows, columns, patches): the cells that each patch marks."""


def lay_out(tiled: Value, enlarged: Value, longest: int) -> Layout:
    """Of one image at two sizes. No grid has more than `longest` patches a side."""
    graph, node = tiled.graph, tiled.graph.node
    cells = node("Div", node("Gather", node("Shape", tiled), [3, 2]), PATCH)
    size = cells.cast(np.float32)
    whole = Box(size.reshape(1, 2) * 0, graph.constant(np.eye(2, dtype=np.float32)), size)
    part, is_long_part = _find_part(enlarged, cells, whole)

    zoom = node("Min", (_area(whole) / _area(part)).sqrt(), float(ZOOM))
    close = node("Clip", node("Round", part.sides * zoom), 1.0, float(longest)).cast(np.int64)
    coarse = node("Ceil", size / 2).cast(np.int64)
    # A grid that will not be read shrinks to one patch, which costs nothing.
    close, coarse = (node("Where", is_long_part, grid, 1) for grid in (close, coarse))
    tiles, inner, outer = _middles(whole, cells), _middles(part, close), _middles(whole, coarse)

    # The box may hang over the image's edge, where streaks would look like a defect.
    is_inside = node("Less", (node("Abs", inner) - size / 2).max(1), -_LEAST_INSIDE)
    beyond = node("Abs", _within(part, outer)) + _COARSE_REACH - part.sides / 2
    is_around = node("Greater", beyond.max(1), 0.0)
    is_tiled = node("Expand", node("Not", is_long_part), node("Shape", tiles, end=1))
    is_close_up = node("And", is_long_part, graph.concat([is_inside, is_around], axis=0))
    is_read = graph.concat([is_tiled, is_close_up], axis=0)

    def read(*parts: Value) -> Value:
        return node("Compress", graph.concat(parts, axis=2), is_read, axis=2)

    pixels = read(
        _tiles(tiled, cells),
        _patches(enlarged, whole, part, close),
        _patches(_shrunk(enlarged, 2), whole, whole, coarse),
    )
    reaches = [(tiles, _REACH), (inner, _REACH), (outer, _COARSE_REACH)]
    covers = read(*(_covers(middles, reach, whole, cells) for middles, reach in reaches))
    return Layout(pixels.reshape(1, 3, -1, PATCH), [cells, close, coarse], is_read, covers)


def _covers(middles: Value, reach: float, whole: Box, cells: Value) -> Value:
    """The cells near each patch's middle."""
    node = middles.graph.node
    distances = node("Abs", _middles(whole, cells).reshape(-1, 2, 1) - middles.transpose(1, 0))
    covers = node("Less", node("Max", distances.slice(0, 1, 1), distances.slice(1, 2, 1)), reach)
    shape = [node("Gather", cells, [1, 0]), node("Shape", middles, end=1)]
    return node("Reshape", covers, middles.graph.concat(shape, axis=0))


def _find_part(image: Value, cells: Value, whole: Box) -> tuple[Box, Value]:
    """The box along what differs from the border, and whether that is one long part."""
    node = image.graph.node
    small = _shrunk(image, ZOOM * PATCH // _SAMPLES)
    points = _middles(whole, node("Mul", cells, _SAMPLES))
    ends = [(0, 1), (-1, None)]
    edges = [small.slice(start, stop, axis) for axis in (2, 3) for start, stop in ends]
    border = image.graph.concat([edge.reshape(3, -1) for edge in edges], axis=1)
    background = border.mean(1, keepdims=True)
    contrast = node("Abs", small.reshape(3, -1) - background).max(0).reshape(-1, 1)
    mask = node("Greater", contrast, float(PART_CONTRAST)).cast(np.float32)
    weights = mask / (mask.sum(0) + 1e-6)

    middle = (weights * points).sum(0, keepdims=True)
    offsets = points - middle
    axes = _principal_axes(offsets, weights)
    turned = offsets @ axes.transpose(1, 0)
    spread = (weights * turned * turned).sum(0).sqrt()
    is_near = node("Less", (node("Abs", turned) - _FARTHEST * spread).max(1, keepdims=True), 0.0)
    turned *= mask * is_near.cast(np.float32)
    high, low = turned.max(0), node("ReduceMin", turned, [0], keepdims=0)
    box = Box(middle + ((high + low) / 2).reshape(1, 2) @ axes, axes, high - low + 2 * _MARGIN)

    border_contrast = node("Abs", border - background).max(0).mean(0, keepdims=True)
    length, width = spread.slice(0, 1, axis=0), spread.slice(1, 2, axis=0)
    must_be_positive = [
        BORDER_CONTRAST - border_contrast,
        length - LEAST_LENGTH * width,
        mask.mean(0) - LEAST_AREA,
        MOST_AREA - _area(box) / _area(whole),
    ]
    return box, node("Greater", node("Min", *must_be_positive), 0.0)


def _principal_axes(offsets: Value, weights: Value) -> Value:
    """The first points along the part, away from its wide end."""
    graph = offsets.graph
    covariance = (weights * offsets).transpose(1, 0) @ offsets
    direction = graph.constant(_USUAL_DIRECTION)
    for _ in range(8):  # power iteration, since ONNX finds no eigenvectors
        direction = (direction @ covariance).unit()
    axes = graph.concat([direction, direction @ np.array([[0, 1], [-1, 0]])], axis=0)
    turned = offsets @ axes.transpose(1, 0)
    turned /= (weights * turned * turned).sum(0).sqrt() + 1e-6
    along, across = turned.slice(0, 1, axis=1), turned.slice(1, 2, axis=1)
    widening = (weights * along * across * across).sum(0)
    return axes * graph.node("Sign", _LEAST_WIDENING - widening)


def _middles(box: Box, grid: Value) -> Value:
    """(patches, 2) of a grid over the box, row by row."""
    node = grid.graph.node
    columns = node("Gather", grid, 0)
    count = node("Mul", columns, node("Gather", grid, 1))
    numbers = node("Range", 0, count, 1).reshape(-1, 1)
    places = grid.graph.concat([node("Mod", numbers, columns), node("Div", numbers, columns)], 1)
    shares = (places.cast(np.float32) + 0.5) / grid.cast(np.float32) - 0.5
    return box.middle + (shares * box.sides) @ box.axes


def _tiles(image: Value, cells: Value) -> Value:
    """(1, 3, patches, PATCH²)"""
    shape = image.graph.concat([[3, -1, PATCH], cells.slice(0, 1, axis=0), [PATCH]], axis=0)
    by_rows = image.graph.node("Reshape", image, shape)
    return by_rows.transpose(0, 1, 3, 2, 4).reshape(1, 3, -1, PATCH**2)


def _patches(image: Value, whole: Box, box: Box, grid: Value) -> Value:
    """(1, 3, patches, PATCH²)"""
    steps = (np.arange(PATCH, dtype=np.float32) + 0.5) / PATCH - 0.5
    shares = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    offsets = (shares * (box.sides / grid.cast(np.float32))) @ box.axes
    points = _middles(box, grid).reshape(1, -1, 1, 2) + offsets
    return image.graph.node("GridSample", image, points / (whole.sides / 2), padding_mode="border")


def _within(box: Box, points: Value) -> Value:
    return (points - box.middle) @ box.axes.transpose(1, 0)


def _area(box: Box) -> Value:
    return box.sides.graph.node("ReduceProd", box.sides)


def _shrunk(image: Value, times: int) -> Value:
    return image.graph.node("AveragePool", image, kernel_shape=[times] * 2, strides=[times] * 2)
