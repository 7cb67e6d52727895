"""From a PyTorch module to an ONNX graph, in float32 or with int8 linear layers."""

import logging
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from onnx import GraphProto, ModelProto, helper, numpy_helper
from torch import Tensor, nn

from everlearn.core.engine import use_engine
from everlearn.core.errors import EverlearnError
from everlearn.encoders import int8
from everlearn.encoders.graph import OPSET, Graph, Value

_tracing = threading.Lock()  # PyTorch's exporter is not safe between threads


def trace(
    module: nn.Module,
    example: Tensor,
    names: Sequence[str],
    *,
    any_batch: bool = False,
    in_int8: bool = False,
) -> ModelProto:
    """The graph of `module`, which is on the CPU. `names`: of its input, then of its outputs."""
    try:
        with _tracing, _quiet(), use_engine("plain"), torch.no_grad():
            program = torch.onnx.export(
                module,
                (example,),
                input_names=names[:1],
                output_names=names[1:],
                dynamic_shapes=({0: "batch"},) if any_batch else None,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0][:200]
        raise EverlearnError(f"PyTorch cannot convert this network to ONNX: {reason}") from error
    assert program is not None
    model = program.model_proto
    if in_int8:
        _quantise(model.graph)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this computer
    return model


def _quantise(graph: GraphProto) -> None:
    """Convolutions stay in float32: ONNX Runtime's integer form of them is slower."""
    constants, added = {each.name: each for each in graph.initializer}, Graph("int8")
    for node in graph.node:
        is_linear = node.op_type == "MatMul" and "aten.linear" in str(node.metadata_props)
        if is_linear and node.input[1] in constants:
            weight = numpy_helper.to_array(constants[node.input[1]])
            product = int8.product(Value(added, node.input[0]), weight)
            added.nodes.append(helper.make_node("Identity", [product.name], node.output))
        else:
            added.nodes.append(node)
    used = {name for node in added.nodes for name in node.input}
    quantised = added.model().graph
    quantised.initializer.extend(each for name, each in constants.items() if name in used)
    quantised.input.extend(graph.input)
    quantised.output.extend(graph.output)
    graph.CopyFrom(quantised)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals, which a user can do nothing about."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
