"""Convolution of a few tiny maps, where the library spends its time rearranging the weights."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.kernels.joined import uses_cpu_kernels

_MOST_OUTPUT_PIXELS = 16
_MOST_IMAGES = 16


def is_tiny(batch: Tensor, stride: int) -> bool:
    small = batch.shape[2:].numel() <= _MOST_OUTPUT_PIXELS * stride**2
    return small and 0 < len(batch) <= _MOST_IMAGES and uses_cpu_kernels(batch)


def tiny_conv(batch: Tensor, weight: Tensor, stride: int, groups: int) -> Tensor:
    """Equals `F.conv2d(batch, weight, None, stride, size // 2, groups=groups)` for an odd size."""
    images, _, height, width = batch.shape
    size = weight.shape[-1]
    reach = min(size // 2, max(height, width) - 1)  # taps further out meet only padding
    if reach < size // 2:
        middle = slice(size // 2 - reach, size // 2 + reach + 1)
        weight = weight[..., middle, middle]
    rows, columns = -(-height // stride), -(-width // stride)
    patches = batch.flatten(2) @ _unfolding(height, width, reach, stride, batch.dtype)
    patches = patches.view(images, groups, -1, rows * columns).permute(1, 0, 3, 2).flatten(1, 2)
    y = weight.reshape(groups, len(weight) // groups, -1) @ patches.mT
    return y.view(len(weight), images, rows, columns).transpose(0, 1).contiguous()


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _unfolding(height: int, width: int, reach: int, stride: int, dtype: torch.dtype) -> Tensor:
    """The matrix of zeros and ones that takes a map's pixels to each tap's view of them."""
    pixels = torch.eye(height * width, dtype=dtype, device="cpu").view(-1, 1, height, width)
    return F.unfold(pixels, 2 * reach + 1, padding=reach, stride=stride).flatten(1)
