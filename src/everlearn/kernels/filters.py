"""Convolution weights with the channels innermost, as matrix products need them, and back.

BLAS is several times slower on rows of only nine values than a copy and a product together.
"""

from torch import Tensor
from torch.nn import functional as F


def taps_first(weight: Tensor) -> Tensor:
    """From (out, in, size, size) to a contiguous (out, size², in)."""
    return _transposed(weight.flatten(2))


def taps_last(filters: Tensor, size: int) -> Tensor:
    """The inverse of `taps_first`."""
    return _transposed(filters).unflatten(2, (size, size))


def _transposed(stack: Tensor) -> Tensor:
    """Equals `stack.mT.contiguous()`. A channels-last shuffle does it with vector instructions."""
    count, rows, columns = stack.shape
    pixels = stack.reshape(1, count, 1, rows * columns).permute(0, 3, 1, 2)
    return F.channel_shuffle(pixels, rows).permute(0, 2, 3, 1).reshape(count, columns, rows)
