"""ONNX Runtime on the CPU. Nothing here imports torch."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


class Session:
    """A graph with one input. It may be shared between threads."""

    def __init__(self, graph: bytes | Path) -> None:
        """From a path, a large graph opens in less than half the time."""
        if isinstance(graph, Path) and not str(graph).isprintable():
            graph = graph.read_bytes()  # ONNX Runtime takes only names that are valid Unicode
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # `each` gives every core an image of its own
        options.log_severity_level = 4  # errors are raised, so they need not be printed as well
        self._session = onnxruntime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        self._input = self._session.get_inputs()[0].name
        self.outputs = {each.name: each.shape for each in self._session.get_outputs()}
        self.properties: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, batch: np.ndarray) -> list[np.ndarray]:
        return self._session.run(None, {self._input: np.ascontiguousarray(batch)})

    def each(self, images: Iterable[np.ndarray], workers: int | None = None) -> list[np.ndarray]:
        """Like `run`, but one image a call, on `workers` threads. There must be an image.

        An int8 graph scales its whole input at once, so in a batch an image's answer would depend
        on the others. One image also fits in the processor's cache, which makes it no slower.
        """
        with ThreadPoolExecutor(workers or os.cpu_count()) as pool:
            outputs = pool.map(self.run, (image[None] for image in images))
            return [np.concatenate(rows) for rows in zip(*outputs, strict=True)]
