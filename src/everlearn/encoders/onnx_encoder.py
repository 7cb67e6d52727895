"""The default encoder: DINOv2 and its views on ONNX Runtime."""

from __future__ import annotations

import threading
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from everlearn.core.errors import EverlearnError
from everlearn.encoders import evidence, views
from everlearn.encoders.cache import cached_graph
from everlearn.encoders.dinov2 import MEAN, PATCH, STD, Dinov2
from everlearn.encoders.encoding import Encoding
from everlearn.encoders.session import Session

if TYPE_CHECKING:  # importing onnx takes longer than opening a cached graph
    from onnx import ModelProto

    from everlearn.encoders.graph import Value


class OnnxEncoder:
    """An `Encoder`. Its graph is built when the first image needs it."""

    def __init__(self, encoding: Encoding, network: Dinov2) -> None:
        self.encoding, self.network = encoding, network
        self._side = encoding.size // PATCH
        self._read = views.depths_read(network.blocks, encoding.depths)
        self._depths = sorted({depth for view in encoding.views for depth in self._read[view]})
        self._lock = threading.Lock()
        self._built: Session | None = None

    def embed(self, pixels: np.ndarray) -> np.ndarray:
        if not len(pixels):
            return np.empty((0, self.encoding.width), np.float32)
        (embeddings,) = self._session().each(pixels.astype(np.float32), ["embeddings"])
        if not np.isfinite(embeddings).all():
            name = self.encoding.name
            raise EverlearnError(f"The encoder {name!r} gave values that are not finite.")
        return embeddings

    def evidence(self, pixels: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if not self._depths:
            return evidence.heat_map([])
        pair = np.array([pixels, evidence.blank_like(pixels)], np.float32)
        found = self._session().each(pair, [f"map{depth}" for depth in self._depths])
        maps = {depth: seen for depth, (seen, _) in zip(self._depths, found, strict=True)}
        by_maps = evidence.gradients_by_maps(self.encoding, self.network.blocks, maps, gradient)
        grid = self._side, self._side, -1
        return evidence.heat_map(
            ((seen - blank).reshape(grid), by_maps[depth].reshape(grid))
            for depth, (seen, blank) in zip(self._depths, found, strict=True)
        )

    def graph(self) -> ModelProto:
        from everlearn.encoders.graph import image_by_image

        if self.encoding.fast:
            return image_by_image(self._graph(1))
        return self._graph("batch")

    def __reduce__(self) -> tuple[Any, ...]:
        network = self.network
        in_memory = Dinov2(dict(network.tensors), network.channels, network.blocks, network.grid)
        return OnnxEncoder, (self.encoding, in_memory)

    def _session(self) -> Session:
        with self._lock:
            if self._built is None:
                graph = cached_graph(asdict(self.encoding), lambda: self._graph(1, with_maps=True))
                self._built = Session(graph)
            return self._built

    def _graph(self, batch: int | str, with_maps: bool = False) -> ModelProto:
        from everlearn.encoders.graph import Graph

        encoding, graph = self.encoding, Graph("encoder")
        pixels = graph.input("pixels", [batch, 3, encoding.size, encoding.size])
        resampling = self.network.resampling(self._side)
        class_token, maps = self.network.run(
            pixels,
            self.network.positions(resampling, resampling),
            self._depths,
            class_token="summary" in encoding.views,
            in_int8=encoding.fast,
        )
        parts = [] if class_token is None else [class_token]
        for view in encoding.views:
            parts += self._parts(view, pixels, [maps[depth] for depth in self._read[view]])
        graph.output("embeddings", views.joined(parts), [batch, encoding.width])
        if with_maps:
            for depth, each in maps.items():
                graph.output(f"map{depth}", each, [batch, self._side**2, self.network.channels])
        return graph.model()

    def _parts(self, view: str, pixels: Value, maps: list[Value]) -> list[Value]:
        channels = self.network.channels
        match view:
            case "summary":
                return [each.mean(1) for each in maps]
            case "texture":
                return [views.texture(maps, channels)]
            case "peaks":
                return [views.peaks(maps, channels)]
            case "layout":
                return [views.layout(maps, channels, self._side)]
            case _:
                return [views.edges((pixels - MEAN) / STD, self.encoding.size)]
