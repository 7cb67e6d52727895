"""From a PyTorch module to an ONNX graph, in float32 or with int8 linear layers."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from everlearn.core.engine import use_engine
from everlearn.core.errors import EverlearnError

# Without VNNI, x86 adds two products of a byte and a weight in 16 bits: 2 × 255 × 64 still fits.
_LARGEST_WEIGHT = 64


def trace(
    module: nn.Module,
    example: Tensor,
    names: Sequence[str],
    *,
    opset: int,
    any_batch: bool = False,
    int8: bool = False,
) -> Any:
    """The graph of `module`. `names` are those of its input, then its outputs."""
    try:
        with _quiet(), use_engine("plain"), torch.no_grad():
            program = torch.onnx.export(
                module,
                (example,),
                input_names=names[:1],
                output_names=names[1:],
                dynamic_shapes=({0: "batch"},) if any_batch else None,
                opset_version=opset,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0][:200]
        raise EverlearnError(f"PyTorch cannot convert this network to ONNX: {reason}") from error
    assert program is not None
    model = program.model_proto
    if int8:
        _quantise(model.graph)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this computer
    return model


def _quantise(graph: onnx.GraphProto) -> None:
    """Give linear layers int8 weights, scaled per channel, and inputs scaled as they come.

    These are standard operators, which ONNX Runtime fuses into one kernel. Convolutions stay in
    float32: its integer form of them is slower.
    """
    constants = {each.name: each for each in graph.initializer}
    nodes = []
    for node in graph.node:
        is_linear = node.op_type == "MatMul" and "aten.linear" in str(node.metadata_props)
        if not is_linear or node.input[1] not in constants:
            nodes.append(node)
            continue
        weight = numpy_helper.to_array(constants[node.input[1]])
        steps = np.abs(weight).max(0).clip(1e-12) / np.float32(_LARGEST_WEIGHT)
        parts = ("weight", "steps", "bytes", "step", "zero", "sums", "floats", "scale")
        w, w_steps, x, x_step, x_zero, sums, floats, scale = (
            f"{node.output[0]}_{p}" for p in parts
        )
        constants[w] = numpy_helper.from_array(np.rint(weight / steps).astype(np.int8), w)
        constants[w_steps] = numpy_helper.from_array(steps, w_steps)
        nodes += [
            helper.make_node("DynamicQuantizeLinear", node.input[:1], [x, x_step, x_zero]),
            helper.make_node("MatMulInteger", [x, w, x_zero], [sums]),
            helper.make_node("Cast", [sums], [floats], to=TensorProto.FLOAT),
            helper.make_node("Mul", [x_step, w_steps], [scale]),
            helper.make_node("Mul", [floats, scale], node.output),
        ]
    used = {name for node in nodes for name in node.input}
    for field, values in (
        (graph.node, nodes),
        (graph.initializer, [each for name, each in constants.items() if name in used]),
        (graph.value_info, []),
    ):
        del field[:]
        field.extend(values)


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
