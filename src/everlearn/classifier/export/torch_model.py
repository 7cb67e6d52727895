"""The export of a model whose scorer is a torch module."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor
from torch.nn import functional as F

from everlearn.classifier.export.exported import OUTPUTS
from everlearn.classifier.export.framing import PIXELS
from everlearn.classifier.export.writer import write_onnx
from everlearn.classifier.models.base import Model
from everlearn.core.seeding import generator
from everlearn.nn.encoders.runtimes import int8
from everlearn.nn.encoders.runtimes.graphs import trace

_OPSET = 18


def export(model: Model, info: Mapping[str, Any], path: Path, resize: bool = True) -> None:
    """Without `resize`, the graph takes images that are already cropped and of its input size."""
    graph = _fast_graph(model) if model.spec.classifier.fast else _float_graph(model)
    write_onnx(path, graph, model.spec.framing, info, model.predictor.score, resize)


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


def _test_images(count: int, size: int) -> Tensor:
    blobs = torch.rand(count, 3, 6, 6, generator=generator(0, "export"))
    return (255 * F.interpolate(blobs, size, mode="bilinear")).to(torch.uint8)
