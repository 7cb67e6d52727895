"""A frozen convolution with its batch norm, shortcut and ReLU, in the best form for each size."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.kernels.winograd import winograd_conv

Kernel = Callable[[Tensor], Tensor]
Pair = tuple[int, int]


class FusedConv(nn.Module):
    """conv(x) + shortcut, clamped to [0, `ceiling`] if there is one. It takes no gradients."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = conv.weight.detach()
        self.stride, self.dilation, self.groups = conv.stride, conv.dilation, conv.groups
        # timm's Conv2dSame pads as TensorFlow does, by the input's size.
        self.padding = conv.padding if type(conv) is nn.Conv2d else None
        self.scale = self.weight.new_ones(conv.out_channels)
        self.bias = torch.zeros_like(self.scale) if conv.bias is None else conv.bias.detach()
        self.ceiling: float | None = None
        self.kernels: dict[Pair, Kernel] = {}

    def absorb(self, norm: nn.BatchNorm2d) -> None:
        assert norm.running_mean is not None and norm.running_var is not None
        self.scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
        self.bias = (self.bias - norm.running_mean) * self.scale + (norm.bias if norm.affine else 0)

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        size = (x.shape[2], x.shape[3])
        if size not in self.kernels:
            if len(self.kernels) == 4:  # each holds a copy of the weights
                self.kernels.clear()
            self.kernels[size] = self._plan(*size)
        y = self.kernels[size](x)
        if shortcut is not None:
            y = y.add_(shortcut) if y.shape == shortcut.shape else y + shortcut
        return y if self.ceiling is None else y.clamp_(0, self.ceiling)

    def _plan(self, height: int, width: int) -> Kernel:
        weight = self.weight * self.scale.view(-1, 1, 1, 1)
        (top, bottom, rows), (left, right, columns) = self._side(0, height), self._side(1, width)
        if self.groups == 1 and height * width <= 4 < weight[0, 0].numel():
            return self._dense(weight, (height, width), (rows, columns), (top, left))
        weight = weight.contiguous(memory_format=torch.channels_last)
        settings = (self.bias, self.stride, (top, left), self.dilation, self.groups)
        uneven = (0, right - left, 0, bottom - top)
        form = (weight.shape[2:], self.stride, self.padding, self.dilation, self.groups)
        tiled = form == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and min(weight.shape[:2]) >= 64
        # With fewer pixels, transforming the weights costs more than Winograd's method saves.
        enough = max(1000, 6 * max(weight.shape[:2]))

        def run(x: Tensor) -> Tensor:
            if tiled and len(x) * height * width >= enough and _in_cpu_float32(x):
                y = winograd_conv(x.permute(2, 3, 0, 1), weight, (4, 4), 2).add_(self.bias)
                return y.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
            return F.conv2d(F.pad(x, uneven) if any(uneven) else x, weight, *settings)

        return run

    def _side(self, axis: int, length: int) -> tuple[int, int, int]:
        """The padding before and after, and the output's length."""
        stride = self.stride[axis]
        reach = (self.weight.shape[2 + axis] - 1) * self.dilation[axis] + 1
        if self.padding is None:
            total = max((-(-length // stride) - 1) * stride + reach - length, 0)
        else:
            total = 2 * int(self.padding[axis])
        return total // 2, total - total // 2, (length + total - reach) // stride + 1

    def _dense(self, weight: Tensor, size: Pair, out: Pair, before: Pair) -> Kernel:
        """On a tiny map most taps read padding. One matrix takes all values to all outputs."""
        matrix = weight.new_zeros(*out, weight.shape[0], *size, weight.shape[1])
        for row, column, down, across in product(*map(range, (*out, *weight.shape[2:]))):
            y = row * self.stride[0] + down * self.dilation[0] - before[0]
            x = column * self.stride[1] + across * self.dilation[1] - before[1]
            if 0 <= y < size[0] and 0 <= x < size[1]:
                matrix[row, column, :, y, x] = weight[:, :, down, across]
        bias = self.bias.repeat(out[0] * out[1])
        matrix = matrix.view(len(bias), -1)

        def run(x: Tensor) -> Tensor:
            y = F.linear(x.permute(0, 2, 3, 1).flatten(1), matrix, bias)
            return y.view(len(x), *out, -1).permute(0, 3, 1, 2)

        return run


def _in_cpu_float32(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
