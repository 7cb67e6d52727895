"""A 1×1 or 3×3 convolution as one matrix product a kernel row, on (height, width, image, channel).

Only the width is unfolded. A kernel row then reads a run of whole rows, so kernel rows share
the unfolded copy, and the padding above and below the map costs nothing.
"""

from typing import Any

import torch
from torch import Tensor

from everlearn.kernels.filters import taps_first, taps_last
from everlearn.kernels.second_order import conv_backward


def unfolded_conv(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Equals `F.conv2d(x, weight, stride=stride, padding=size // 2)`, for a stride of 1 or 2."""
    return _Unfolded.apply(x, weight, stride)


class _Unfolded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        (height, width, images, channels), size = x.shape, weight.shape[-1]
        rows, cols = _reach(height, size, stride), _reach(width, size, stride)
        y = x.new_empty(-(-height // stride), -(-width // stride), images, len(weight))
        filters = taps_first(weight).view(len(weight), size, -1).transpose(0, 1)
        unfolded = []
        for phase in range(min(stride, size)):
            source = x[phase::stride]
            target = x.new_empty(len(source), y.shape[1], images, size, channels)
            for tap, (outputs, col_phase, inputs) in enumerate(cols):
                target[:, : outputs.start, :, tap] = 0
                target[:, outputs, :, tap] = source[:, col_phase::stride][:, inputs]
                target[:, outputs.stop :, :, tap] = 0
            unfolded.append(target.flatten(3))
        for done, tap in enumerate(_middle_first(size)):
            outputs, phase, inputs = rows[tap]
            source = unfolded[phase][inputs].flatten(0, 2)
            y[outputs].flatten(0, 2).addmm_(source, filters[tap].T, beta=min(done, 1))
        ctx.save_for_backward(x, weight, filters, *unfolded)
        ctx.plan = stride, rows, cols
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, filters, *unfolded), (stride, rows, cols) = ctx.saved_tensors, ctx.plan
        if torch.is_grad_enabled():
            return *conv_backward(dy, x, weight, stride, ctx.needs_input_grad), None
        size, channels = len(filters), x.shape[-1]
        dy = dy.contiguous()
        dx = d_weight = None
        if ctx.needs_input_grad[1]:
            d_filters = filters.new_empty(filters.shape[1], size, size * channels)
            for tap, (outputs, phase, inputs) in enumerate(rows):
                source = unfolded[phase][inputs].flatten(0, 2)
                torch.mm(dy[outputs].flatten(0, 2).T, source, out=d_filters[:, tap])
            d_weight = taps_last(d_filters.view(-1, size * size, channels), size)
        if ctx.needs_input_grad[0]:
            d_unfolded = [torch.zeros_like(part) for part in unfolded]
            for tap, (outputs, phase, inputs) in enumerate(rows):
                target = d_unfolded[phase][inputs].flatten(0, 2)
                target.addmm_(dy[outputs].flatten(0, 2), filters[tap])
            dx = dy.new_zeros(x.shape)
            for phase, part in enumerate(d_unfolded):
                part = part.unflatten(3, (size, channels))
                for tap, (outputs, col_phase, inputs) in enumerate(cols):
                    dx[phase::stride, col_phase::stride][:, inputs].add_(part[:, outputs, :, tap])
        return dx, d_weight, None


def _reach(extent: int, size: int, stride: int) -> list[tuple[slice, int, slice]]:
    """For each tap, (outputs, phase, inputs): `y[outputs]` reads `x[phase::stride][inputs]`."""
    reach = []
    for tap in range(size):
        offset, phase = divmod(tap - size // 2, stride)
        start = max(-offset, 0)
        stop = max(start, min(-(-extent // stride), len(range(phase, extent, stride)) - offset))
        reach.append((slice(start, stop), phase, slice(start + offset, stop + offset)))
    return reach


def _middle_first(size: int) -> list[int]:
    """The middle tap reaches every output, so it can overwrite where the others add."""
    return sorted(range(size), key=lambda tap: tap != size // 2)
