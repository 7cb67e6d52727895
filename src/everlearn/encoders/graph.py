"""A small builder of ONNX graphs, in which arithmetic is written as in NumPy.

graph = Graph("scorer")
logits = graph.input("embeddings", ["batch", 384]) @ weights + bias
graph.output("probabilities", graph.node("Softmax", logits, axis=1), ["batch", 10])
model = graph.model()
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import ModelProto, NodeProto, ValueInfoProto, compose, helper, numpy_helper

OPSET = 18
IR_VERSION = 9

Shape = Sequence[int | str]


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. The other side of an operator may be an array or a number."""

    graph: Graph
    name: str

    __array_ufunc__ = None  # so that `array @ value` comes here

    def __add__(self, other: Any) -> Value:
        return self._arithmetic("Add", self, other)

    def __radd__(self, other: Any) -> Value:
        return self._arithmetic("Add", other, self)

    def __sub__(self, other: Any) -> Value:
        return self._arithmetic("Sub", self, other)

    def __rsub__(self, other: Any) -> Value:
        return self._arithmetic("Sub", other, self)

    def __mul__(self, other: Any) -> Value:
        return self._arithmetic("Mul", self, other)

    def __rmul__(self, other: Any) -> Value:
        return self._arithmetic("Mul", other, self)

    def __truediv__(self, other: Any) -> Value:
        return self._arithmetic("Div", self, other)

    def __matmul__(self, other: Any) -> Value:
        return self._arithmetic("MatMul", self, other)

    def __rmatmul__(self, other: Any) -> Value:
        return self._arithmetic("MatMul", other, self)

    def reshape(self, *shape: int) -> Value:
        """A 0 keeps the length of that axis."""
        return self.graph.node("Reshape", self, shape)

    def transpose(self, *axes: int) -> Value:
        return self.graph.node("Transpose", self, perm=axes)

    def slice(self, start: int, stop: int | None, axis: int) -> Value:
        stop = np.iinfo(np.int32).max if stop is None else stop
        return self.graph.node("Slice", self, [start], [stop], [axis])

    def cast(self, dtype: DTypeLike) -> Value:
        return self.graph.node("Cast", self, to=_element_type(dtype))

    def sum(self, axis: int, keepdims: bool = False) -> Value:
        return self.graph.node("ReduceSum", self, [axis], keepdims=int(keepdims))

    def mean(self, axis: int, keepdims: bool = False) -> Value:
        return self.graph.node("ReduceMean", self, [axis], keepdims=int(keepdims))

    def max(self, axis: int, keepdims: bool = False) -> Value:
        return self.graph.node("ReduceMax", self, [axis], keepdims=int(keepdims))

    def sqrt(self) -> Value:
        return self.graph.node("Sqrt", self)

    def unit(self) -> Value:
        """Scaled to length 1 along the last axis. Zeros stay zeros."""
        return self / ((self * self).sum(-1, keepdims=True) + 1e-24).sqrt()

    def _arithmetic(self, operator: str, *operands: Any) -> Value:
        floats = [x if isinstance(x, Value) else np.asarray(x, np.float32) for x in operands]
        return self.graph.node(operator, *floats)


class Graph:
    """Its inner names start with `name`, so that two graphs can be joined."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []

    def input(self, name: str, shape: Shape, dtype: DTypeLike = np.float32) -> Value:
        self.inputs.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return Value(self, name)

    def output(self, name: str, value: Value, shape: Shape, dtype: DTypeLike = np.float32) -> None:
        self.nodes.append(helper.make_node("Identity", [value.name], [name], f"{self.name}/{name}"))
        self.outputs.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))

    def constant(self, values: Any) -> Value:
        """An array keeps its type. Python's floats become float32, and its integers int64."""
        array = np.asarray(values, order="C")
        if not isinstance(values, np.ndarray | np.generic):
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"{self.name}/constant{len(self.constants)}"
        self.constants[name] = array
        return Value(self, name)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """An input is a `Value`, a constant, or None to leave an optional one out."""
        return self.node_with_outputs(1, operator, *inputs, **attributes)[0]

    def node_with_outputs(
        self, count: int, operator: str, *inputs: Any, **attributes: Any
    ) -> list[Value]:
        name = f"{self.name}/{len(self.nodes)}"
        outputs = [f"{name}/{operator}{number}" for number in range(count)]
        names = [self._name_of(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, name, **attributes))
        return [Value(self, each) for each in outputs]

    def concat(self, values: Sequence[Any], axis: int) -> Value:
        return self.node("Concat", *values, axis=axis)

    def model(self) -> ModelProto:
        model = helper.make_model(
            helper.make_graph(self.nodes, self.name, self.inputs, self.outputs),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="everlearn",
        )
        for name, array in self.constants.items():
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model

    def _name_of(self, operand: Any) -> str:
        if operand is None:
            return ""
        return operand.name if isinstance(operand, Value) else self.constant(operand).name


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


def _element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
