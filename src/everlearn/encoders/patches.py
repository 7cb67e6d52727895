"""An image as a grid of patches, each with a vector that says what is there."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from everlearn.encoders import views
from everlearn.encoders.cache import cached_graph
from everlearn.encoders.dinov2 import PATCH, Dinov2
from everlearn.encoders.encoding import INT8_RECIPE
from everlearn.encoders.session import Session

if TYPE_CHECKING:
    from onnx import ModelProto

    from everlearn.encoders.graph import Value

LEAST_PIXELS = 8
"""Of the image along a patch's side. Enlarging a small image further would only take time."""
LEAST_SIDE, MOST_STRETCH = 4, 4


def grid_for(width: int, height: int, size: int) -> tuple[int, int]:
    """Rows and columns in the image's own proportions, about as many as a square of `size` has."""
    side = max(LEAST_SIDE, min(size // PATCH, np.sqrt(width * height) / LEAST_PIXELS))
    stretch = np.clip(np.sqrt(width / height), 1 / MOST_STRETCH, MOST_STRETCH)
    return round(side / stretch), round(side * stretch)


def in_patches(image: Image.Image, size: int) -> np.ndarray:
    """uint8 (3, height, width), resized to whole patches."""
    rows, columns = grid_for(*image.size, size)
    resized = image.resize((PATCH * columns, PATCH * rows), Image.Resampling.BICUBIC)
    return np.asarray(resized).transpose(2, 0, 1)


class PatchEncoder:
    """DINOv2's patch tokens at two depths, side by side, with length 1. Threads may share one.

    It always runs in int8, which found as many defects as float32 in three quarters of the time.
    """

    def __init__(self, network: Dinov2, sha256: str) -> None:
        self.network, self._sha256 = network, sha256
        self.depths = [round(share * network.blocks) for share in (8 / 12, 11 / 12)]
        self.width = len(self.depths) * network.channels
        self._lock = threading.Lock()
        self._built: Session | None = None

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """From what `in_patches` gives, to float32 (rows, columns, width)."""
        grid = [side // PATCH for side in pixels.shape[1:]]
        resamplings = map(self.network.resampling, grid)
        (patches,) = self._session().run(pixels[None].astype(np.float32), *resamplings)
        return patches.reshape(*grid, -1)

    def add_to_graph(self, pixels: Value, resamplings: Sequence[Value]) -> Value:
        """(patches, width) of a batch of one image."""
        positions = self.network.positions(*resamplings)
        _, maps = self.network.run(pixels, positions, self.depths, class_token=False, in_int8=True)
        tokens = [maps[depth].reshape(-1, self.network.channels) for depth in self.depths]
        return views.joined(tokens).unit()

    def _session(self) -> Session:
        with self._lock:
            if self._built is None:
                identity = ["patches", self._sha256, INT8_RECIPE]
                self._built = Session(cached_graph(identity, self._graph))
            return self._built

    def _graph(self) -> ModelProto:
        from everlearn.encoders.graph import Graph

        graph = Graph("patches")
        pixels = graph.input("pixels", [1, 3, "height", "width"])
        resamplings = [graph.input(side, [side, "learned"]) for side in ("rows", "columns")]
        graph.output("patches", self.add_to_graph(pixels, resamplings), ["patches", self.width])
        return graph.model()
