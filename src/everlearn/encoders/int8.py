"""Linear layers in 8-bit arithmetic: recipe 1."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from everlearn.encoders.graph import Value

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
