"""Batch statistics for each group of a joined map, from its images' own moments."""

from functools import lru_cache

import torch
from torch import Tensor

Moments = tuple[Tensor, Tensor]
"""A mean and a biased variance."""


class Groups:
    """Consecutive, non-empty groups of images, on maps of `pixels` pixels."""

    def __init__(
        self, sizes: tuple[int, ...], pixels: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.sizes, self.pixels = sizes, pixels
        # Filled on the device, because a copy from the host would wait for it.
        ones = [torch.ones(size, 1, dtype=dtype, device=device) for size in sizes]
        self._members = torch.block_diag(*ones)
        self._average = (self._members / self._members.sum(0)).T.contiguous()
        self._shares: dict[tuple[float, bool], tuple[float, Tensor]] = {}

    def pool(self, mean: Tensor, var: Tensor) -> Moments:
        """From moments by (image, channel) to moments by (group, channel)."""
        group_mean = self._average @ mean
        offset = torch.addmm(mean, self._members, group_mean, alpha=-1)
        return group_mean, self._average @ torch.addcmul(var, offset, offset)

    def spread(self, values: Tensor) -> Tensor:
        """Give each image its group's row."""
        return self._members @ values

    def track(self, running: Tensor, values: Tensor, momentum: float, variance: bool) -> None:
        """Equals `running.lerp_(row, momentum)` for each group's row in turn.

        A variance is made unbiased first, and skipped where a group holds a single value.
        """
        if (momentum, variance) not in self._shares:
            kept, shares = 1.0, []
            for size in reversed(self.sizes):
                count = size * self.pixels
                if variance and count == 1:
                    shares.append(0.0)
                else:
                    shares.append(kept * momentum * (count / (count - 1) if variance else 1))
                    kept *= 1 - momentum
            on_device = torch.stack([self._members.new_full((), share) for share in shares[::-1]])
            self._shares[momentum, variance] = kept, on_device
        kept, on_device = self._shares[momentum, variance]
        running.data.addmv_(values.detach().T, on_device, beta=kept)


@lru_cache(maxsize=128)
@torch.inference_mode(False)
def groups_of(
    sizes: tuple[int, ...], pixels: int, dtype: torch.dtype, device: torch.device
) -> Groups:
    return Groups(sizes, pixels, dtype, device)


def pool_channels(mean: Tensor, var: Tensor, groups: int) -> Moments:
    """Moments over each of `groups` runs of channels, in a shape that broadcasts to `mean`."""
    if groups == mean.shape[1]:
        return mean, var
    mean, var = mean.unflatten(1, (groups, -1)), var.unflatten(1, (groups, -1))
    pooled_mean = mean.mean(2, keepdim=True)
    offset = mean - pooled_mean
    pooled_var = torch.addcmul(var, offset, offset).mean(2, keepdim=True)
    if groups > 1:
        pooled_mean, pooled_var = pooled_mean.expand_as(mean), pooled_var.expand_as(mean)
    return pooled_mean.flatten(1), pooled_var.flatten(1)
