"""What the normalisation layers share.

Each layer is written twice. `forward` is the plain form, on (image, channel, height, width).
`scale_shift` is the same layer for the fast engine, on each image's and channel's moments.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.kernels.groups import Groups, Moments
from everlearn.kernels.normalise import ScaleShift

EPS = 1e-5
MOMENTUM = 0.1
INSTANCE, LAYER, BATCH = (2, 3), (1, 2, 3), (0, 2, 3)


class Norm(nn.Module):
    """A normalisation that ends in a learned scale and shift for each channel."""

    in_library = False
    """Whether `forward` is only a kernel or two, which on a GPU beats working from moments."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def scale_shift(self, mean: Tensor, var: Tensor, groups: Groups) -> ScaleShift:
        """The scale and shift, by (image, channel) or by channel, that equal `forward`."""
        raise NotImplementedError

    def standardising(self, mean: Tensor, var: Tensor) -> ScaleShift:
        """The scale and shift of `affine(standardise(x, mean, var))`."""
        scale = self.weight * (var + EPS).rsqrt()
        return scale, torch.addcmul(self.bias, mean, scale, value=-1)

    def extra_repr(self) -> str:
        return str(len(self.weight))


class RunningNorm(Norm):
    """A normalisation that keeps running batch moments of its first `tracked` channels."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, tracked: int | None = None) -> None:
        super().__init__(channels)
        self.register_buffer("running_mean", torch.zeros(tracked or channels))
        self.register_buffer("running_var", torch.ones(tracked or channels))

    def batch_norm(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        if self.training and x.numel() == x.shape[1]:  # PyTorch refuses one value a channel
            x = standardise(x, *self.batch_moments(x))
            return x if weight is None or bias is None else affine(x, weight, bias)
        if x.is_mps:  # whose backward pass has been wrong for channels-last input
            x = x.contiguous()
        mean, var = self.running_mean, self.running_var
        return F.batch_norm(x, mean, var, weight, bias, self.training, MOMENTUM, EPS)

    def batch_moments(self, x: Tensor) -> Moments:
        """The batch's moments in training, where they are tracked; otherwise the running ones."""
        if not self.training or len(x) == 0:
            return per_channel(self.running_mean.clone()), per_channel(self.running_var.clone())
        mean, var = moments(x, BATCH)
        values = x[:, 0].numel()
        # Through `data`, or autograd would refuse earlier passes that F.batch_norm recorded.
        self.running_mean.data.lerp_(mean.detach().flatten().to(self.running_mean), MOMENTUM)
        if values > 1:  # one value says nothing about the variance
            unbiased = var.detach().flatten() * values / (values - 1)
            self.running_var.data.lerp_(unbiased.to(self.running_var), MOMENTUM)
        return mean, var

    def group_moments(self, mean: Tensor, var: Tensor, groups: Groups) -> Moments:
        """`batch_moments` of every group, by (group, channel)."""
        if not self.training:
            rows = len(groups.sizes)
            return self.running_mean.repeat(rows, 1), self.running_var.repeat(rows, 1)
        mean, var = groups.pool(mean, var)
        groups.track(self.running_mean, mean, MOMENTUM, variance=False)
        groups.track(self.running_var, var, MOMENTUM, variance=True)
        return mean, var

    def spread_moments(self, mean: Tensor, var: Tensor, groups: Groups) -> Moments:
        """`group_moments`, by (image, channel)."""
        mean, var = self.group_moments(mean, var, groups)
        return groups.spread(mean), groups.spread(var)


def moments(x: Tensor, dims: tuple[int, ...]) -> Moments:
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = x.mean(dims, keepdim=True)
    return mean, (x - mean).square().mean(dims, keepdim=True)


def standardise(x: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    return (x - mean) * (var + EPS).rsqrt()


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # Moments are float32 even in a network of lower precision, whose next layer needs its own type.
    return (x * per_channel(weight) + per_channel(bias)).to(weight.dtype)


def per_channel(values: Tensor) -> Tensor:
    return values[:, None, None]


def default_groups(channels: int) -> int:
    """32, or the largest divisor of `channels` below it."""
    return max(groups for groups in range(1, 33) if channels % groups == 0)
