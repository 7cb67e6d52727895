"""The `auto` engine's arithmetic in C++, for long runs on one CPU thread. It needs `g++`.

It covers what the full-scale runs use: float32, first derivatives and widths of 16 to 64.
"""

import ctypes
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.flops import count, counting
from everlearn.kernels import joined
from everlearn.kernels.filters import _transposed, taps_first
from everlearn.kernels.groups import groups_of
from everlearn.kernels.normalise import Rule
from everlearn.methods.mose.network import Aligner, Depthwise, Experts
from everlearn.nn import resnet
from everlearn.nn.resnet import Unit


@contextmanager
def compiled_kernels() -> Iterator[None]:
    with (
        patch.object(joined, "conv", _Conv.apply),
        patch.object(resnet, "normalise", _normalise),
        patch.object(Experts, "experts", _experts),
    ):
        yield


@cache
def _library() -> ctypes.CDLL:
    flags = ["-std=c++17", "-O3", "-march=native", "-fno-trapping-math", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("kernels.cpp"), Path(folder, "kernels.so")
        subprocess.run(["g++", *flags, source, "-o", built], check=True)
        return ctypes.CDLL(str(built))


def _call(kernel: str, *arguments: Tensor | tuple[int, ...] | int | None) -> None:
    def in_c(value: Tensor | tuple[int, ...] | int | None) -> Any:
        if isinstance(value, Tensor):
            assert value.is_cpu and value.dtype == torch.float32 and value.is_contiguous()
            return ctypes.c_void_p(value.data_ptr())
        if isinstance(value, tuple):
            return (ctypes.c_long * len(value))(*value)
        return ctypes.c_long(value or 0)

    _library()[kernel](*map(in_c, arguments))


def _output(x: Tensor, channels: int, stride: int) -> Tensor:
    return x.new_empty(-(-len(x) // stride), -(-x.shape[1] // stride), x.shape[2], channels)


class _Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        x, (out, _, size, _) = x.contiguous(), weight.shape
        assert 16 <= out <= 512
        in_tiles = not (len(x) % 4 or x.shape[1] % 4)
        ctx.tiled = in_tiles and (size, stride) == (3, 1) and x.shape[3] == out
        ctx.shape = (*x.shape, out, size, stride)
        ctx.save_for_backward(x, weight)
        filters = _transposed(weight.reshape(1, out, -1)).view(-1, size * size, out)
        filters, y = filters.transpose(0, 1).contiguous(), _output(x, out, stride)
        _call("winograd" if ctx.tiled else "direct", ctx.shape, x, filters, y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (x, weight), dy, dx = ctx.saved_tensors, dy.contiguous(), None
        d_filters = x.new_empty(weight.shape[::-1]).flatten(0, 1)
        _call("winograd_dw" if ctx.tiled else "direct_dw", ctx.shape, x, dy, d_filters)
        if ctx.needs_input_grad[0]:
            assert x.shape[3] >= 16
            filters, dx = taps_first(weight).transpose(0, 1), torch.empty_like(x)
            if ctx.tiled:
                _call("winograd", ctx.shape, dy, filters.flip(0).contiguous(), dx)
            else:
                _call("direct_dx", ctx.shape, dy, filters.contiguous(), dx)
        d_weight = _transposed(d_filters.transpose(0, 1).reshape(1, -1, len(weight)))
        return dx, d_weight.view_as(weight), None


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, filters: Tensor, stride: int) -> Tensor:
        ctx.shape = (*x.shape, x.shape[3], 3, stride)
        ctx.save_for_backward(x, filters)
        _call("depthwise", ctx.shape, x, filters, y := _output(x, x.shape[3], stride))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None]:
        x, filters = ctx.saved_tensors
        dx, d_filters = torch.empty_like(x), torch.empty_like(filters)
        _call("depthwise_backward", ctx.shape, x, filters, dy.contiguous(), dx, d_filters)
        return dx, d_filters, None


def _normalise(
    x: Tensor, sizes: tuple[int, ...], rule: Rule, shortcut: Tensor | None, relu: bool
) -> Tensor:
    scales: list[Tensor] = []  # `_Moments` applies the scale to the gradient, which saves a pass
    x, mean, var = _Moments.apply(x, scales)
    scale, shift = rule(mean, var, groups_of(sizes, _extent(x)[0], x.dtype, x.device))
    scale, shift = scale.expand_as(mean).contiguous(), shift.expand_as(mean).contiguous()
    scales.append(scale.detach())
    return _ScaleShift.apply(x, scale, shift, shortcut, relu)


def _extent(x: Tensor) -> tuple[int, int]:
    return x.shape[:2].numel(), x.shape[2:].numel()


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scales: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        mean, var = x.new_empty(x.shape[2:]), x.new_empty(x.shape[2:])
        _call("moments", *_extent(x), x, mean, var)
        ctx.save_for_backward(x, mean)
        ctx.scales = scales
        return x, mean, var

    @staticmethod
    def backward(ctx: Any, passed: Tensor, d_mean: Tensor, d_var: Tensor) -> tuple[Tensor, None]:
        x, mean = ctx.saved_tensors
        (pixels, values), dx = _extent(x), torch.empty_like(x)
        slope = 2 * d_var / pixels
        constant = d_mean / pixels - slope * mean
        _call("moments_backward", pixels, values, x, passed, *ctx.scales, slope, constant, dx)
        return dx, None


class _ScaleShift(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, shortcut: Tensor | None, relu: bool
    ) -> Tensor:
        _call("scale_shift", *_extent(x), x, scale, shift, shortcut, relu, y := torch.empty_like(x))
        ctx.save_for_backward(x, y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        passed, (d_scale, d_shift) = torch.empty_like(x), x.new_empty(2, *x.shape[2:])
        _call("scale_shift_backward", *_extent(x), x, y, dy.contiguous(), passed, d_scale, d_shift)
        return passed, d_scale, d_shift, passed if ctx.needs_input_grad[3] else None, None


def _experts(net: Experts, images: Tensor) -> list[Tensor]:
    *shallow, deepest = net.trunk.stages_groups(net.input_maps(images))[0]
    maps = [_align(aligner, x) for aligner, x in zip(net.aligners, shallow, strict=True)]
    return [x.mean((2, 3)) for x in (*maps, deepest)]


def _align(aligner: Aligner, batch: Tensor) -> Tensor:
    """`Aligner.forward` on a joined map."""
    x = joined.swap_axes(batch).contiguous()
    with counting() as tally:
        reducing, norm, _ = aligner.gate
        gate = _normalise(_reduce(reducing, x), (len(batch),), norm.scale_shift, None, True)
        # A joined map is one channels-last image with very many channels.
        gate = F.interpolate(
            gate.flatten(2)[None].permute(0, 3, 1, 2), x.shape[:2], mode="bilinear"
        )
        x = x * gate.permute(0, 2, 3, 1).reshape(x.shape).sigmoid()
        for reducing in aligner.units:
            x = _reduce(reducing, x)
    count(tally.flops, x)
    return joined.swap_axes(x)


def _reduce(layers: nn.Sequential, x: Tensor) -> Tensor:
    images = x.shape[2]
    for layer in layers:
        if isinstance(layer, Unit):
            x = layer.forward_joined(x, (images,))
        else:
            assert isinstance(layer, Depthwise)
            x = _Depthwise.apply(x, layer.weight.flatten(1).T.repeat(1, images), layer.stride[0])
            count(2 * 9 * x.numel())
    return x
