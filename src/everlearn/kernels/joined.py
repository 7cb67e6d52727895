"""Joined maps, and the fixed rule that picks a kernel for each operation on them.

On the CPU a joined map is contiguous. Elsewhere it is a view of a channels-last batch, and the
device's own library does the work.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.kernels.unfolded import unfolded_conv
from everlearn.kernels.winograd import Tile, winograd_conv


def uses_cpu_kernels(x: Tensor) -> bool:
    full_precision = x.dtype in (torch.float32, torch.float64)
    return x.is_cpu and full_precision and not torch.is_autocast_enabled("cpu")


def join(groups: Sequence[Tensor]) -> Tensor:
    """One joined map from batches of (image, channel, height, width)."""
    return swap_axes(torch.cat([group.permute(0, 2, 3, 1) for group in groups]).permute(0, 3, 1, 2))


def swap_axes(x: Tensor) -> Tensor:
    """View a batch as a joined map, or a joined map as a batch."""
    return x.permute(2, 3, 0, 1)


def conv(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Equals `F.conv2d(x, weight, stride=stride, padding=size // 2)` for an odd kernel size."""
    (images, channels), size = x.shape[2:], weight.shape[-1]
    if uses_cpu_kernels(x) and size <= 3 and (channels >= 16 or size == 1):
        if size != 3 or stride != 1:
            return unfolded_conv(x, weight, stride)
        return winograd_conv(x, weight, _tile(x), tiles_per_block=4 if images < 64 else 2)
    batch = swap_axes(x).contiguous(memory_format=torch.channels_last)
    return swap_axes(library_conv(batch, weight, stride, size // 2))


def _tile(x: Tensor) -> Tile:
    """Larger tiles multiply less, but round more and have larger filters to transform."""
    if x.shape[:3].numel() < 2 * x.shape[3]:
        return 4, 2
    return (8, 4) if x.numel() >= 300_000 else (4, 4)


def library_conv(batch: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    """`F.conv2d`, around a case where oneDNN 3.12 overruns a buffer in the backward pass.

    That is a strided 1×1 convolution of a channels-last batch with few channels.
    """
    if weight.shape[-1] == 1 and weight.shape[1] < 16 and stride > 1 and padding == 0:
        batch, stride = batch[:, :, ::stride, ::stride], 1
    return F.conv2d(batch, weight, None, stride, padding)


def by_group(layer: Callable[[Tensor], Tensor], x: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """Apply an ordinary layer to each group of a joined map."""
    parts = [layer(group) for group in swap_axes(x).split(sizes)]
    return swap_axes(torch.cat(parts) if len(parts) > 1 else parts[0])


def max_pool(x: Tensor) -> Tensor:
    """Equals `F.max_pool2d(x, 3, stride=2, padding=1)`."""
    if not uses_cpu_kernels(x):
        return swap_axes(F.max_pool2d(swap_axes(x), 3, 2, 1))
    # A contiguous joined map is one channels-last image with very many channels.
    pooled = F.max_pool2d(x.flatten(2)[None].permute(0, 3, 1, 2), 3, 2, 1)
    return pooled.permute(0, 2, 3, 1).squeeze(0).unflatten(2, x.shape[2:])
