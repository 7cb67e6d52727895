"""Linear layers in 8-bit arithmetic: recipe 1."""

import numpy as np
from onnx import ModelProto, ValueInfoProto, compose

from everlearn.encoders.graph import Graph, Value

# Without VNNI, x86 adds two products of a byte and a weight in 16 bits: 2 × 255 × 64 still fits.
_LARGEST_WEIGHT = 64


def product(x: Value, weight: np.ndarray) -> Value:
    """`x @ weight`, with a scale for each column of `weight`, and `x` scaled as it comes.

    These are standard operators, which ONNX Runtime fuses into one kernel.
    """
    steps = np.abs(weight).max(0).clip(1e-12) / np.float32(_LARGEST_WEIGHT)
    x_bytes, x_step, x_zero = x.graph.node_with_outputs(3, "DynamicQuantizeLinear", x)
    sums = x.graph.node("MatMulInteger", x_bytes, np.rint(weight / steps).astype(np.int8), x_zero)
    return sums.cast(np.float32) * (x_step * steps)


def image_by_image(model: ModelProto) -> ModelProto:
    """The graph of one image in a loop over a batch, so that no image scales another."""
    graph, body = Graph("each"), compose.add_prefix(model, "one/").graph
    (pixels,), outputs = model.graph.input, model.graph.output
    batch = graph.input(pixels.name, ["batch", *_shape_of_one(pixels)])
    singles = graph.node("Unsqueeze", batch, [1])
    found = graph.node_with_outputs(len(outputs), "Scan", singles, body=body, num_scan_inputs=1)
    for output, value in zip(outputs, found, strict=True):
        graph.output(
            output.name, graph.node("Squeeze", value, [1]), ["batch", *_shape_of_one(output)]
        )
    return graph.model()


def _shape_of_one(value: ValueInfoProto) -> list[int]:
    return [each.dim_value for each in value.type.tensor_type.shape.dim[1:]]
