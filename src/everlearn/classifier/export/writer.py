"""A model as one ONNX file that takes photos of any size, and holds its class names."""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor
from torch.nn import functional as F

from everlearn.classifier.export.exported import FORMAT_VERSION, OUTPUTS
from everlearn.classifier.export.framing import PIXELS, add_framing, without_crop
from everlearn.classifier.models.base import Model
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import replacing
from everlearn.core.seeding import generator
from everlearn.nn.encoders.runtimes import int8
from everlearn.nn.encoders.runtimes.graphs import trace
from everlearn.nn.encoders.runtimes.session import Session

TOLERANCE = 1e-4

_OPSET = 18


def export(model: Model, info: Mapping[str, Any], path: Path, resize: bool = True) -> None:
    """Without `resize`, the graph takes images that are already cropped and of its input size."""
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The name of an ONNX file must end in .onnx, unlike {path}.")
    framing = model.spec.framing
    graph = _fast_graph(model) if model.spec.classifier.fast else _float_graph(model)
    if not resize and any(
        a.name == "antialias" and a.i for n in graph.graph.node for a in n.attribute
    ):
        raise InputError(
            "This model's backbone resizes images itself. For an export without a resize, teach a "
            "model whose data.size equals its model.input_size."
        )
    settings = {key: value for key, value in info["settings"].items() if "_weights" not in key}
    properties = {
        "format_version": FORMAT_VERSION,
        "classes": list(model.classes),
        "unknown_threshold": info["unknown_threshold"],
        "confidence_threshold": model.threshold.confidence,
        "input_size": framing.size,
        "crop": framing.crop,
        "white_level": framing.white,
        "resizes": resize,
        "info": {**info, "settings": settings},  # without the paths of this computer
    }
    helper.set_model_props(graph, {key: json.dumps(value) for key, value in properties.items()})
    add_framing(graph, framing, resize)
    content = _serialised(graph)
    _check(without_crop(content, framing.size) if framing.crop else content, model)
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def _float_graph(model: Model) -> Any:
    network = copy.deepcopy(model.network()).cpu().eval()
    pixels = _test_images(2, model.spec.framing.size).float()
    return trace(network, pixels, [PIXELS, *OUTPUTS], opset=_OPSET, any_batch=True)


def _fast_graph(model: Model) -> Any:
    """The very graph that the model learned with, in a loop over the images, then the heads."""
    fast, size = model.closed_form("be fast"), model.spec.framing.size
    runtime: Any = fast.encoding.runtime
    width = sum(runtime.widths)
    heads = copy.deepcopy(fast.scorer).cpu().eval()
    names = ["embeddings", *OUTPUTS]
    whole = trace(heads, torch.ones(2, width), names, opset=int8.OPSET, any_batch=True)

    encoder = onnx.compose.add_prefix(onnx.load_from_string(runtime.graph), "int8/").graph
    nodes = [
        helper.make_node("Unsqueeze", ["int8/image", "int8/first_axis"], ["int8/batch"]),
        helper.make_node("Cast", ["int8/batch"], [encoder.input[0].name], to=TensorProto.UINT8),
        *encoder.node,
        helper.make_node("Squeeze", [encoder.output[0].name, "int8/first_axis"], ["int8/row"]),
    ]
    body = helper.make_graph(
        nodes,
        "one image",
        [helper.make_tensor_value_info("int8/image", TensorProto.FLOAT, [3, size, size])],
        [helper.make_tensor_value_info("int8/row", TensorProto.FLOAT, [width])],
        [*encoder.initializer, numpy_helper.from_array(np.array([0]), "int8/first_axis")],
    )
    loop = helper.make_node("Scan", [PIXELS], ["embeddings"], body=body, num_scan_inputs=1)
    whole.graph.node.insert(0, loop)
    return whole


def _serialised(graph: Any) -> bytes:
    if sum(len(each.raw_data) for each in graph.graph.initializer) > onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError("The model is over 2 GB, which is the most that an ONNX file can hold.")
    return graph.SerializeToString()


def _check(content: bytes, model: Model) -> None:
    pixels = _test_images(3, model.spec.framing.size).numpy()
    outputs = Session(content).run(pixels.transpose(0, 2, 3, 1))
    for name, found, wanted in zip(OUTPUTS, outputs, model.predictor.score(pixels), strict=True):
        if not (gap := np.abs(found - wanted).max()) <= TOLERANCE:
            raise EverlearnError(
                f"onnxruntime and PyTorch differ by {gap:.1e} in {name}, so nothing was written."
            )


def _test_images(count: int, size: int) -> Tensor:
    blobs = torch.rand(count, 3, 6, 6, generator=generator(0, "export"))
    return (255 * F.interpolate(blobs, size, mode="bilinear")).to(torch.uint8)
