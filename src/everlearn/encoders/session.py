"""ONNX Runtime on the CPU."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from everlearn.core.cores import available_cores

T = TypeVar("T")
R = TypeVar("R")


class Session:
    """A graph that is ready to run. Threads may share it.

    A run takes every core that is idle. So a lone image gets them all, and each image of a batch
    gets one. The work is split alike in both cases, so the results are the same.
    """

    def __init__(self, model: bytes | Path) -> None:
        """From a path, a large graph opens in less than half the time."""
        if isinstance(model, Path) and not str(model).isprintable():
            model = model.read_bytes()  # ONNX Runtime takes only names that are valid Unicode
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = available_cores()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4  # errors are raised, so they need not be printed as well
        self._session = onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.outputs = {each.name: each.shape for each in self._session.get_outputs()}
        self.properties: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, *inputs: np.ndarray, outputs: Sequence[str] | None = None) -> list[np.ndarray]:
        arrays = map(np.ascontiguousarray, inputs)
        return self._session.run(outputs, dict(zip(self._inputs, arrays, strict=True)))

    def each(self, images: np.ndarray, outputs: Sequence[str] | None = None) -> list[np.ndarray]:
        """Like `run`, but one image a call. There must be an image.

        An int8 graph scales its whole input at once, so in a batch an image's answer would depend
        on the others. One image also fits in the processor's cache, which makes it no slower.
        """
        answers = on_all_cores(lambda image: self.run(image[None], outputs=outputs), list(images))
        return [np.concatenate(rows) for rows in zip(*answers, strict=True)]


def on_all_cores(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    workers = min(available_cores(), len(items))
    if workers <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, items))
