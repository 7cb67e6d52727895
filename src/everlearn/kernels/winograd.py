"""3×3, stride-1 convolution with few multiplications, on (height, width, image, channel) maps.

Along one axis, outputs = collect @ ((taps @ filter) * (spread @ inputs)). Applied to both axes,
the product in the middle is a batch of matrix products over the channels. The map is worked
through in blocks, one tile high and a few wide, so that the transformed values stay in cache.
"""

from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from everlearn.kernels.filters import taps_first, taps_last
from everlearn.kernels.second_order import conv_backward

Tile = tuple[int, int]
"""A tile's height and width, each 2, 4 or 8."""

# Interpolation points beside 0 and infinity, by tile size, chosen to magnify rounding least.
_POINTS = {
    2: (1, -1),
    3: (1, -1, 0.5),
    4: (0.65, -0.65, 1.54, -1.54),
    8: (0.42, -0.42, 0.81, -0.81, 1.23, -1.23, 2.38, -2.38),
}
# The tiles of a larger input are made again in the backward pass, to bound the memory.
_MOST_VALUES_KEPT = 5_000_000


class _Span(NamedTuple):
    """Neighbouring tiles of one axis. Zero padding is left out of the matrices."""

    inputs: slice
    outputs: slice
    spread: Tensor  # (products of a tile × tiles, inputs)
    collect: Tensor  # (outputs, products of a tile × tiles)


def winograd_conv(x: Tensor, weight: Tensor, tile: Tile, tiles_per_block: int) -> Tensor:
    """Equals `F.conv2d(x, weight, padding=1)`, with tiles of `tile` outputs."""
    if not torch.is_grad_enabled():
        weight = weight.detach()  # so that no tiles are kept
    taps, blocks = _plan(x.shape[0], x.shape[1], tile, tiles_per_block, x.dtype)
    return _Winograd.apply(x.contiguous(), weight, taps, blocks)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, taps: Tensor, blocks: Any) -> Tensor:
        products, (out_channels, channels) = len(taps), weight.shape[:2]
        filters = _each(taps, taps_first(weight)).transpose(0, 1)
        y = x.new_empty(*x.shape[:3], out_channels)
        keeps, kept = ctx.needs_input_grad[1] and x.numel() <= _MOST_VALUES_KEPT, []
        for rows, cols in blocks:
            tiles = _to_tiles(x[rows.inputs, cols.inputs], rows.spread, cols.spread)
            if keeps:
                kept.append(tiles)
            tiles = torch.bmm(tiles.view(products, -1, channels), filters.mT)
            _from_tiles(tiles, rows.collect, cols.collect, y[rows.outputs, cols.outputs], add=0)
        ctx.save_for_backward(x, weight, filters, *kept)
        ctx.plan = taps, blocks
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, filters, *kept), (taps, blocks) = ctx.saved_tensors, ctx.plan
        if torch.is_grad_enabled():
            return *conv_backward(dy, x, weight, 1, ctx.needs_input_grad), None, None
        products, out_channels, channels = filters.shape
        dy = dy.contiguous()
        overlap = int(len(blocks) > 1)
        dx = d_filters = d_weight = None
        if ctx.needs_input_grad[0]:
            dx = torch.zeros_like(x) if overlap else torch.empty_like(x)
        if ctx.needs_input_grad[1]:
            d_filters = filters.new_empty(filters.shape)
        for index, (rows, cols) in enumerate(blocks):
            d_out = _to_tiles(dy[rows.outputs, cols.outputs], rows.collect.T, cols.collect.T)
            d_out = d_out.view(products, -1, out_channels)
            if d_filters is not None:
                block = x[rows.inputs, cols.inputs]
                tiles = kept[index] if kept else _to_tiles(block, rows.spread, cols.spread)
                d_filters.baddbmm_(d_out.mT, tiles.view(products, -1, channels), beta=min(index, 1))
            if dx is not None:
                d_in, target = torch.bmm(d_out, filters), dx[rows.inputs, cols.inputs]
                _from_tiles(d_in, rows.spread.T, cols.spread.T, target, add=overlap)
        if d_filters is not None:
            d_weight = taps_last(_each(taps.T, d_filters.transpose(0, 1)), 3)
        return dx, d_weight, None, None


def _each(matrix: Tensor, stack: Tensor) -> Tensor:
    """`matrix @ stack`. Threads share many small products better than one long, thin one."""
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack)


def _to_tiles(block: Tensor, down: Tensor, across: Tensor) -> Tensor:
    half = _each(down, block.flatten(2).transpose(0, 1))
    return _each(across, half.transpose(0, 1))


def _from_tiles(tiles: Tensor, down: Tensor, across: Tensor, block: Tensor, add: int) -> None:
    """Write into `block`, or add to it if `add` is 1."""
    count = down.shape[1]
    half = _each(across, tiles.view(count, across.shape[1], -1))
    block.view(len(block), -1).addmm_(down, half.view(count, -1), beta=add)


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _plan(
    height: int, width: int, tile: Tile, tiles_per_block: int, dtype: torch.dtype
) -> tuple[Tensor, list[tuple[_Span, _Span]]]:
    row_taps, rows = _axis(height, tile[0], 1, dtype)
    col_taps, cols = _axis(width, tile[1], tiles_per_block, dtype)
    return torch.kron(row_taps, col_taps).to(dtype), list(product(rows, cols))


def _axis(size: int, tile: int, together: int, dtype: torch.dtype) -> tuple[Tensor, list[_Span]]:
    spread, taps, collect = _algorithm(size, tile)
    tile, spans = len(collect), []
    for start in range(0, size, tile * together):
        stop = min(start + tile * together, size)
        tiles = -((start - stop) // tile)
        spreads = spread.new_zeros(len(taps), tiles, tiles * tile + 2)
        collects = spread.new_zeros(tiles * tile, len(taps), tiles)
        for k in range(tiles):
            spreads[:, k, k * tile : (k + 1) * tile + 2] = spread
            collects[k * tile : (k + 1) * tile, :, k] = collect
        first, last = max(start - 1, 0), min(stop + 1, size)
        spreads = spreads.flatten(0, 1)[:, first - start + 1 : last - start + 1].contiguous()
        collects = collects.flatten(1)[: stop - start]
        spans.append(
            _Span(slice(first, last), slice(start, stop), spreads.to(dtype), collects.to(dtype))
        )
    return taps, spans


def _algorithm(size: int, tile: int) -> tuple[Tensor, Tensor, Tensor]:
    """The spread, taps and collect matrices of one tile, whose inputs include a border of one."""
    if size == 1:  # only the middle tap meets the map
        return _matrix([[0, 1, 0]]), _matrix([[0, 1, 0]]), _matrix([[1]])
    if size == 2:  # Karatsuba's three products for a 2×2 Toeplitz matrix
        return (
            _matrix([[0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0]]),
            _matrix([[0, 1, 0], [0, -1, 1], [1, -1, 0]]),
            _matrix([[1, 1, 0], [1, 0, 1]]),
        )
    tile = min(tile, size if size <= 4 else 8)
    points = (0, *_POINTS[tile])

    def powers(count: int) -> Tensor:
        at_infinity = [0] * (count - 1) + [1]
        return _matrix([[p**k for k in range(count)] for p in points] + [at_infinity])

    return torch.linalg.inv(powers(tile + 2)).T, powers(3), powers(tile).T


def _matrix(rows: list[Any]) -> Tensor:
    return torch.tensor(rows, dtype=torch.float64, device="cpu")
