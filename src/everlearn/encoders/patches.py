"""An image as a grid of patches, each with a vector that says what is there."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from everlearn.encoders import views
from everlearn.encoders.cache import cached_graph
from everlearn.encoders.close_up import ZOOM, lay_out
from everlearn.encoders.dinov2 import PATCH, Dinov2
from everlearn.encoders.encoding import INT8_RECIPE
from everlearn.encoders.session import Session

if TYPE_CHECKING:
    from onnx import ModelProto

    from everlearn.encoders.graph import Graph, Value

LEAST_PIXELS = 8
"""Of the image along a patch's side. Enlarging a small image further would only take time."""
LEAST_SIDE, MOST_STRETCH = 4, 4


class Detail(NamedTuple):
    """An image in its own proportions, as uint8 (3, height, width)."""

    tiled: np.ndarray
    """In whole patches."""
    enlarged: np.ndarray
    """For a close-up."""


"""Pixels along a side of the grid's cells. The spare ones are for a close-up."""


class Patches(NamedTuple):
    vectors: np.ndarray
    """float32 (patches, width)"""
    covers: np.ndarray
    """bool (rows, columns, patches): where in the image each one lies."""

    def on_map(self, scores: np.ndarray) -> np.ndarray:
        """(rows, columns): the highest score of the patches at each place."""
        return (self.covers * scores).max(2)


def grid_for(width: int, height: int, size: int) -> tuple[int, int]:
    """Rows and columns in the image's own proportions, about as many as a square of `size` has."""
    side = max(LEAST_SIDE, min(size // PATCH, np.sqrt(width * height) / LEAST_PIXELS))
    stretch = np.clip(np.sqrt(width / height), 1 / MOST_STRETCH, MOST_STRETCH)
    return round(side / stretch), round(side * stretch)


def in_patches(image: Image.Image, size: int) -> Detail:
    rows, columns = grid_for(*image.size, size)
    sizes = [(side * columns, side * rows) for side in (PATCH, ZOOM * PATCH)]
    resized = (image.resize(each, Image.Resampling.BICUBIC) for each in sizes)
    return Detail(*(np.asarray(each).transpose(2, 0, 1) for each in resized))


def detail_inputs(graph: Graph) -> list[Value]:
    return [graph.input(name, [1, 3, f"{name} height", f"{name} width"]) for name in Detail._fields]


class PatchEncoder:
    """DINOv2's patch tokens at two depths, side by side, with length 1. Threads may share one.

    It always runs in int8, which found as many defects as float32 in three quarters of the time.
    """

    def __init__(self, network: Dinov2, sha256: str, size: int) -> None:
        self.network, self._sha256 = network, sha256
        self._longest = MOST_STRETCH * max(LEAST_SIDE, size // PATCH)
        self.depths = [round(share * network.blocks) for share in (8 / 12, 11 / 12)]
        self.width = len(self.depths) * network.channels
        self._lock = threading.Lock()
        self._built: Session | None = None

    def __call__(self, detail: Detail) -> Patches:
        return Patches(*self._session().run(*(each[None].astype(np.float32) for each in detail)))

    def add_to_graph(self, graph: Graph) -> tuple[Value, Value]:
        """From inputs for the parts of a `Detail`, to those of `Patches`."""
        tiled, enlarged = detail_inputs(graph)
        layout = lay_out(tiled, enlarged, self._longest)
        positions = graph.concat(self._positions(layout.grids), axis=0)
        positions = graph.node("Compress", positions, layout.is_read, axis=0)
        _, maps = self.network.run(
            layout.pixels, positions, self.depths, class_token=False, in_int8=True
        )
        tokens = [maps[depth].reshape(-1, self.network.channels) for depth in self.depths]
        return views.joined(tokens).unit(), layout.covers

    def _positions(self, grids: list[Value]) -> list[Value]:
        """Each side's resampling is cut from those of all lengths, one below the other."""
        graph, lengths = grids[0].graph, np.arange(self._longest + 1)
        table = graph.constant(np.concatenate([self.network.resampling(n) for n in lengths[1:]]))

        def resampling(count: Value) -> Value:
            start = graph.node("Gather", lengths.cumsum() - lengths, count)
            return graph.node("Slice", table, start, graph.node("Add", start, count), [0])

        return [
            self.network.positions(resampling(grid.slice(1, 2, 0)), resampling(grid.slice(0, 1, 0)))
            for grid in grids
        ]

    def _session(self) -> Session:
        with self._lock:
            if self._built is None:
                identity = ["patches", self._sha256, INT8_RECIPE, self._longest]
                self._built = Session(cached_graph(identity, self._graph))
            return self._built

    def _graph(self) -> ModelProto:
        from everlearn.encoders.graph import Graph

        graph = Graph("patches")
        vectors, covers = self.add_to_graph(graph)
        graph.output("vectors", vectors, ["patches", self.width])
        graph.output("covers", covers, ["rows", "columns", "patches"], bool)
        return graph.model()
