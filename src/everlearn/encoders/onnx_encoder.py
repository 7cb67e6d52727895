"""The default encoder: DINOv2 and its views on ONNX Runtime."""

import threading
from typing import Any

import numpy as np
from onnx import ModelProto

from everlearn.core.errors import EverlearnError
from everlearn.encoders import evidence, int8, views
from everlearn.encoders.dinov2 import MEAN, PATCH, STD, Dinov2
from everlearn.encoders.encoding import Encoding
from everlearn.encoders.graph import Graph, Value
from everlearn.encoders.session import Session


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
        if self.encoding.fast:
            return int8.image_by_image(self._graph(1).model())
        return self._graph("batch").model()

    def __reduce__(self) -> tuple[Any, ...]:
        network = self.network
        in_memory = Dinov2(dict(network.tensors), network.channels, network.blocks)
        return OnnxEncoder, (self.encoding, in_memory)

    def _session(self) -> Session:
        with self._lock:
            if self._built is None:
                self._built = Session.of(self._graph(1, with_maps=True))
            return self._built

    def _graph(self, batch: int | str, with_maps: bool = False) -> Graph:
        encoding, graph = self.encoding, Graph("encoder")
        pixels = graph.input("pixels", [batch, 3, encoding.size, encoding.size])
        class_token, maps = self.network.run(
            pixels,
            self.network.positions(self._side, self._side),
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
        return graph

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
