"""Normalisation layers, as ordinary modules on (images, channels, height, width) maps."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.core.errors import InputError, unknown_name
from everlearn.nn.config import NormName

EPS = 1e-5
MOMENTUM = 0.1
INSTANCE, LAYER, BATCH = (2, 3), (1, 2, 3), (0, 2, 3)


class Norm(nn.Module):
    """A normalisation that ends in a scale and a shift for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def affine(self, x: Tensor) -> Tensor:
        return x * _per_channel(self.weight) + _per_channel(self.bias)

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

    def batch_moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training or len(x) == 0:
            return _per_channel(self.running_mean), _per_channel(self.running_var)
        mean, var = _moments(x, BATCH)
        values = x[:, 0].numel()
        with torch.no_grad():
            # Through `data`, or autograd would refuse earlier passes that F.batch_norm recorded.
            self.running_mean.data.lerp_(mean.flatten(), MOMENTUM)
            if values > 1:  # one value says nothing about the variance
                self.running_var.data.lerp_(var.flatten() * (values / (values - 1)), MOMENTUM)
        return mean, var

    def batch_norm(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        if self.training and x.numel() == x.shape[1]:  # PyTorch refuses one value a channel
            x = _standardise(x, *self.batch_moments(x))
            if weight is None or bias is None:
                return x
            return x * _per_channel(weight) + _per_channel(bias)
        mean, var = self.running_mean, self.running_var
        return F.batch_norm(x, mean, var, weight, bias, self.training, MOMENTUM, EPS)


class BatchNorm(RunningNorm):
    """Batch normalisation that also accepts one value a channel."""

    def forward(self, x: Tensor) -> Tensor:
        return self.batch_norm(x, self.weight, self.bias)


class GroupNorm(Norm):
    """Group normalisation: instance norm with one group a channel, layer norm with one group."""

    def __init__(self, channels: int, groups: int | None = None) -> None:
        super().__init__(channels)
        self.groups = groups or _default_groups(channels)

    def forward(self, x: Tensor) -> Tensor:
        # F.group_norm adds only a refusal of groups that hold one value.
        return torch.group_norm(x, self.groups, self.weight, self.bias, EPS)


class ContinualNorm(RunningNorm):
    """Group normalisation with no scale or shift, then batch normalisation."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.groups = _default_groups(channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.batch_norm(torch.group_norm(x, self.groups, eps=EPS), self.weight, self.bias)


class BatchRenorm(Norm):
    """Batch renormalisation. Its limits on r and d relax by 1e-4 an image, to 3 and 5."""

    running_mean: Tensor
    running_std: Tensor
    images_seen: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_std", torch.ones(channels))
        self.register_buffer("images_seen", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        running_mean, running_std = _per_channel(self.running_mean), _per_channel(self.running_std)
        if not self.training or len(x) == 0:
            return self.affine((x - running_mean) / running_std.clone())
        mean, var = _moments(x, BATCH)
        std = (var + EPS).sqrt()
        with torch.no_grad():
            slack = self.images_seen.to(std.dtype) * 1e-4
            r_max, d_max = (1 + slack).clamp(max=3), slack.clamp(max=5)
            r = (std / running_std).clamp(1 / r_max, r_max)
            d = ((mean - running_mean) / running_std).clamp(-d_max, d_max)
            running_mean.lerp_(mean[0], 0.01)
            running_std.lerp_(std[0], 0.01)
            self.images_seen += len(x)
        return self.affine((x - mean) * (r / std) + d)


class RepresentativeNorm(RunningNorm):
    """Batch normalisation between a centring and a scaling by each image's own means."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.centre_weight = nn.Parameter(torch.zeros(channels))
        self.gate_weight = nn.Parameter(torch.zeros(channels))
        self.gate_bias = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        x = x + _per_channel(self.centre_weight) * x.mean(INSTANCE, keepdim=True)
        z = self.batch_norm(x, None, None)
        gate = _per_channel(self.gate_weight) * z.mean(INSTANCE, keepdim=True)
        return self.affine(z * torch.sigmoid(gate + _per_channel(self.gate_bias)))


class SwitchableNorm(RunningNorm):
    """A learned blend of instance, layer and batch moments, in that order."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.mean_logits = nn.Parameter(torch.ones(3))
        self.var_logits = nn.Parameter(torch.ones(3))

    def forward(self, x: Tensor) -> Tensor:
        moments = _moments(x, INSTANCE), _moments(x, LAYER), self.batch_moments(x)
        return self.affine(_blend(x, moments, self.mean_logits, self.var_logits))


class SplitNorm(RunningNorm):
    """Batch normalisation of the first half of the channels; the rest is normalised by image."""

    def __init__(self, channels: int, per_channel: bool = True) -> None:
        if channels < 2:
            raise InputError("This normalisation splits the channels, so it needs at least 2.")
        super().__init__(channels, tracked=channels // 2)
        self.sizes = [channels // 2, channels - channels // 2]
        self.groups = self.sizes[1] if per_channel else 1

    def forward(self, x: Tensor) -> Tensor:
        first, second = zip(
            x.split(self.sizes, 1),
            self.weight.split(self.sizes),
            self.bias.split(self.sizes),
            strict=True,
        )
        return torch.cat([self.batch_norm(*first), self.image_norm(*second)], 1)

    def image_norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.group_norm(x.contiguous(), self.groups, weight, bias, EPS)


class SPN(SplitNorm):
    """MuFAN's stability-plasticity normalisation (eqs. 5 and 6).

    The first half of the channels gets batch normalisation, and the second half a learned blend
    of its instance and layer moments, in that order.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.mean_logits = nn.Parameter(torch.ones(2))
        self.var_logits = nn.Parameter(torch.ones(2))

    def image_norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        moments = _moments(x, INSTANCE), _moments(x, LAYER)
        x = _blend(x, moments, self.mean_logits, self.var_logits)
        return x * _per_channel(weight) + _per_channel(bias)


_NORMS: dict[str, Callable[[int], Norm]] = {
    "bn": BatchNorm,
    "brn": BatchRenorm,
    "rbn": RepresentativeNorm,
    "in": lambda channels: GroupNorm(channels, groups=channels),
    "gn": GroupNorm,
    "ln": lambda channels: GroupNorm(channels, groups=1),
    "sn": SwitchableNorm,
    "cn": ContinualNorm,
    "spn": SPN,
    "bn+in": SplitNorm,
    "bn+ln": lambda channels: SplitNorm(channels, per_channel=False),
}


def make_norm(name: NormName, channels: int) -> Norm:
    if name not in _NORMS:
        raise unknown_name("normalisation", name, _NORMS)
    return _NORMS[name](channels)


def swap_batch_norms(module: nn.Module, norm: NormName = "spn") -> nn.Module:
    """Replace every 2-D batch norm inside `module` with a new `norm` layer, and return `module`.

    The new layers start afresh, so build the optimiser afterwards.
    """
    if isinstance(module, nn.BatchNorm2d | BatchNorm):
        return make_norm(norm, len(module.weight))
    for name, child in module.named_children():
        setattr(module, name, swap_batch_norms(child, norm))
    return module


def _default_groups(channels: int) -> int:
    return max(groups for groups in range(1, 33) if channels % groups == 0)


def _per_channel(values: Tensor) -> Tensor:
    return values[:, None, None]


def _moments(x: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = x.mean(dims, keepdim=True)
    return mean, (x - mean).square().mean(dims, keepdim=True)


def _standardise(x: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    return (x - mean) * (var + EPS).rsqrt()


def _blend(
    x: Tensor, moments: tuple[tuple[Tensor, Tensor], ...], mean_logits: Tensor, var_logits: Tensor
) -> Tensor:
    mean_shares, var_shares = mean_logits.softmax(0), var_logits.softmax(0)
    means = [mean_shares[k] * mean for k, (mean, _) in enumerate(moments)]
    variances = [var_shares[k] * var for k, (_, var) in enumerate(moments)]
    return _standardise(x, sum(means[1:], means[0]), sum(variances[1:], variances[0]))
