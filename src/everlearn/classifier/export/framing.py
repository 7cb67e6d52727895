"""The start of an exported graph: from photos to the square that the model reads."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from everlearn.classifier.reading import Framing

IMAGES, PIXELS = "images", "pixels"

_PREFIX = "framing/"
_BICUBIC = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1}


def add_framing(model: Any, framing: Framing, resize: bool) -> None:
    """Make `images`, uint8 (batch, height, width, 3), the input of a graph that reads `pixels`."""
    graph = model.graph
    nodes: list[Any] = []

    def node(operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or the value of a constant."""
        output = f"{_PREFIX}{len(nodes)}"
        names = [
            each if isinstance(each, str) else f"{output}/{n}" for n, each in enumerate(inputs)
        ]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    x = IMAGES
    if resize and framing.crop:
        left, top, right, bottom = framing.crop
        sides = node("Shape", IMAGES, start=1, end=3)
        first, last = np.array([top, left], float), np.array([bottom, right], float)
        corners: list[Any] = [first, last]
        if max(framing.crop) <= 1:
            corners = [node("Mul", node("Cast", sides, to=TensorProto.DOUBLE), c) for c in corners]
        start, end = (node("Cast", node("Round", c), to=TensorProto.INT64) for c in corners)
        # Slice would quietly cut a box down to a smaller image. Gather raises an error.
        for place, axis in enumerate((1, 2)):
            bounds = (node("Gather", corner, np.int64(place)) for corner in (start, end))
            x = node("Gather", x, node("Range", *bounds, np.int64(1)), axis=axis)
    # TensorRT takes uint8 only straight into a Cast.
    x = node("Transpose", node("Cast", x, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    # As Pillow does it: across, then down, rounding to whole pixel values after each.
    for axis in (3, 2) if resize else ():
        x = node("Resize", x, "", "", np.array([framing.size]), axes=[axis], **_BICUBIC)
        x = node("Clip", node("Round", x), np.float32(0), np.float32(255))
    nodes[-1].output[0] = PIXELS
    for position, each in enumerate(nodes):
        graph.node.insert(position, each)
    shape = ["batch", *(("height", "width") if resize else (framing.size,) * 2), 3]
    graph.input[0].CopyFrom(helper.make_tensor_value_info(IMAGES, TensorProto.UINT8, shape))


def without_crop(content: bytes, size: int) -> bytes:
    """The graph for images that are framed already, which it must not crop a second time."""
    model = onnx.load_from_string(content)
    for field in (model.graph.node, model.graph.initializer):
        for position in reversed(range(len(field))):
            if field[position].name.startswith(_PREFIX):
                del field[position]
    add_framing(model, Framing(size), resize=False)
    return model.SerializeToString()
