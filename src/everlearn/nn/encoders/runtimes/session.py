"""ONNX Runtime, one image a call. Nothing here imports torch."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np


class Session:
    """A graph with one input. It may be shared between threads."""

    def __init__(self, graph: bytes, threads_per_image: int = 1) -> None:
        """With `threads_per_image=0`, each image is spread over all cores."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads_per_image
        options.log_severity_level = 4  # errors are raised, so they need not be printed as well
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.input = self._session.get_inputs()[0]
        self.properties: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, images: Iterable[np.ndarray], workers: int = 1) -> list[np.ndarray]:
        """Each output, with a row for each image. There must be at least one image.

        An int8 graph scales its whole input at once, so in a batch an image's answer would depend
        on the others. One image also fits in the processor's cache, which makes it no slower.
        """
        with ThreadPoolExecutor(workers) as pool:
            return [np.concatenate(rows) for rows in zip(*pool.map(self._run, images), strict=True)]

    def _run(self, image: np.ndarray) -> list[np.ndarray]:
        return self._session.run(None, {self.input.name: np.ascontiguousarray(image[None])})
