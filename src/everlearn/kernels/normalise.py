"""Any normalisation as one set of moments and one scale and shift, fused with shortcut and ReLU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from everlearn.kernels.groups import Groups, groups_of
from everlearn.kernels.joined import uses_cpu_kernels

ScaleShift = tuple[Tensor, Tensor]
Rule = Callable[[Tensor, Tensor, Groups], ScaleShift]
"""From the mean and variance of each (image, channel) to its scale and shift."""


def normalise(
    x: Tensor, sizes: tuple[int, ...], rule: Rule, shortcut: Tensor | None, relu: bool
) -> Tensor:
    """`relu(x * scale + shift + shortcut)` on a joined map whose groups have `sizes` images."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    groups = groups_of(sizes, x.shape[0] * x.shape[1], dtype, x.device)
    if uses_cpu_kernels(x):
        x, mean, var = _Moments.apply(x.contiguous())
        return _ScaleShift.apply(x, *rule(mean, var, groups), shortcut, relu)
    with torch.autocast(x.device.type, enabled=False):
        var, mean = torch.var_mean(x.to(dtype), (0, 1), correction=0)
        scale, shift = rule(mean, var, groups)
        y = (x * scale + shift).to(x.dtype)
    if shortcut is not None:
        y = y + shortcut
    return y.relu() if relu else y


class _Moments(torch.autograd.Function):
    """Also hands x on, so that its two gradients are summed in the buffer of `_ScaleShift`'s."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # Two passes, so a large mean costs no precision, and far quicker here than var_mean.
        mean, var = torch.batch_norm_update_stats(x.flatten(2).flatten(0, 1), None, None, 0.0)
        mean, var = mean.view(x.shape[2:]), var.view(x.shape[2:])
        ctx.save_for_backward(x, mean)
        return x, mean, var

    @staticmethod
    def backward(ctx: Any, dx: Tensor, d_mean: Tensor, d_var: Tensor) -> Tensor:
        x, mean = ctx.saved_tensors
        share = 1 / (x.shape[0] * x.shape[1])
        constant = torch.addcmul(d_mean, d_var, mean, value=-2)
        if torch.is_grad_enabled():  # for a second derivative, whose graph may hold dx
            dx = dx.clone()
        return dx.addcmul_(x, d_var, value=2 * share).add_(constant, alpha=share)


class _ScaleShift(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, shortcut: Tensor | None, relu: bool
    ) -> Tensor:
        y = torch.addcmul(shift, x, scale, out=torch.empty_like(x))
        if shortcut is not None:
            y += shortcut
        ctx.save_for_backward(x, scale, y.relu_() if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, y = ctx.saved_tensors
        if y is not None:
            dy = torch.ops.aten.threshold_backward(dy, y, 0)
        dx = x * dy
        d_scale, d_shift = dx.sum((0, 1)), dy.sum((0, 1))
        dx = torch.mul(dy, scale, out=None if torch.is_grad_enabled() else dx)
        return dx, d_scale, d_shift, dy if ctx.needs_input_grad[3] else None, None
