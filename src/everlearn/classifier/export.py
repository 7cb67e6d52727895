"""A model as one ONNX file that takes photos of any size, and holds its class names."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.classifier.models.base import Model
from everlearn.classifier.predicting import UNKNOWN_THRESHOLD
from everlearn.core.engine import use_engine
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import replacing
from everlearn.core.seeding import generator

FORMAT_VERSION = 1
TOLERANCE = 1e-4

_OPSET = 18
_OUTPUTS = ["probabilities", "familiarity"]


def export(model: Model, path: Path) -> None:
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The name of an ONNX file must end in .onnx, unlike {path}.")
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("Export needs more packages: pip install onnx onnxruntime onnxscript")
    import onnx

    scorer = copy.deepcopy(model.network()).cpu().eval()
    size = model.spec.framing.size
    with use_engine("plain"), torch.no_grad():
        graph = _trace(scorer, _test_images(2, size), model.spec.learner.name)
        _prepend_resize(graph, size)
        properties = {
            "format_version": str(FORMAT_VERSION),
            "classes": json.dumps(model.index.classes),
            "unknown_threshold": str(UNKNOWN_THRESHOLD),
            "input_size": str(size),
        }
        onnx.helper.set_model_props(graph, properties)
        content = graph.SerializeToString()
        _check(content, scorer, _test_images(3, size))
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def _trace(scorer: nn.Module, pixels: Tensor, method: str) -> Any:
    try:
        with _quiet():
            program = torch.onnx.export(
                scorer,
                (pixels,),
                input_names=["pixels"],
                output_names=_OUTPUTS,
                dynamic_shapes=({0: "batch"},),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0][:200]
        raise EverlearnError(f"PyTorch cannot export this {method} model: {reason}") from error
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this computer
    return graph


def _prepend_resize(model: Any, size: int) -> None:
    """Pillow's bicubic resize: across, then down, rounding to whole pixel values after each."""
    from onnx import TensorProto, helper, numpy_helper

    graph = model.graph
    nodes: list[Any] = []

    def then(operator: str, *inputs: str, **attributes: Any) -> None:
        previous = nodes[-1].output[0] if nodes else "images"
        output = f"resize_{len(nodes)}"
        nodes.append(helper.make_node(operator, [previous, *inputs], [output], **attributes))

    constants = {"side": np.array([size]), "black": np.float32(0), "white": np.float32(255)}
    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), f"resize_{name}")
        for name, value in constants.items()
    )
    bicubic = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1}
    then("Transpose", perm=[0, 3, 1, 2])
    then("Cast", to=TensorProto.FLOAT)
    for axis in (3, 2):
        then("Resize", "", "", "resize_side", axes=[axis], **bicubic)
        then("Round")
        then("Clip", "resize_black", "resize_white")
    then("Cast", to=TensorProto.UINT8)
    nodes[-1].output[0] = "pixels"
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    shape = ["batch", "height", "width", 3]
    graph.input[0].CopyFrom(helper.make_tensor_value_info("images", TensorProto.UINT8, shape))


def _check(content: bytes, scorer: nn.Module, pixels: Tensor) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    outputs = session.run(_OUTPUTS, {"images": pixels.permute(0, 2, 3, 1).contiguous().numpy()})
    for name, found, wanted in zip(_OUTPUTS, outputs, scorer(pixels), strict=True):
        if not (gap := np.abs(found - wanted.numpy()).max()) <= TOLERANCE:
            raise EverlearnError(
                f"onnxruntime and PyTorch differ by {gap:.1e} in {name}, so nothing was written."
            )


def _test_images(count: int, size: int) -> Tensor:
    blobs = torch.rand(count, 3, 6, 6, generator=generator(0, "export"))
    return (255 * F.interpolate(blobs, size, mode="bilinear")).to(torch.uint8)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
