"""Normalisations that use each image's own moments, alone or beside the batch's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from everlearn.core.errors import InputError
from everlearn.kernels.groups import Groups, Moments, pool_channels
from everlearn.kernels.normalise import ScaleShift
from everlearn.nn.norms.base import (
    EPS,
    INSTANCE,
    LAYER,
    Norm,
    RunningNorm,
    affine,
    default_groups,
    moments,
    standardise,
)


class GroupNorm(Norm):
    """Group normalisation: instance norm with one group a channel, layer norm with one group."""

    in_library = True

    def __init__(self, channels: int, groups: int | None = None) -> None:
        super().__init__(channels)
        self.groups = groups or default_groups(channels)

    def forward(self, x: Tensor) -> Tensor:
        # F.group_norm adds only a refusal of groups that hold one value.
        return torch.group_norm(x.contiguous(), self.groups, self.weight, self.bias, EPS)

    def scale_shift(self, mean: Tensor, var: Tensor, groups: Groups) -> ScaleShift:
        return self.standardising(*pool_channels(mean, var, self.groups))


class SwitchableNorm(RunningNorm):
    """A learned blend of instance, layer and batch moments, in that order."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.mean_logits = nn.Parameter(torch.ones(3))
        self.var_logits = nn.Parameter(torch.ones(3))

    def forward(self, x: Tensor) -> Tensor:
        parts = moments(x, INSTANCE), moments(x, LAYER), self.batch_moments(x)
        x = standardise(x, *_blend(parts, self.mean_logits, self.var_logits))
        return affine(x, self.weight, self.bias)

    def scale_shift(self, mean: Tensor, var: Tensor, groups: Groups) -> ScaleShift:
        parts = (mean, var), pool_channels(mean, var, 1), self.spread_moments(mean, var, groups)
        return self.standardising(*_blend(parts, self.mean_logits, self.var_logits))


class SplitNorm(RunningNorm):
    """Batch norm on the first half of the channels, and instance or layer norm on the rest."""

    def __init__(self, channels: int, layer: bool = False) -> None:
        if channels < 2:
            raise InputError("This normalisation splits the channels, so it needs at least 2.")
        super().__init__(channels, tracked=channels // 2)
        self.halves = [channels // 2, channels - channels // 2]
        self.groups = 1 if layer else self.halves[1]

    def forward(self, x: Tensor) -> Tensor:
        parts = (
            x.split(self.halves, 1),
            self.weight.split(self.halves),
            self.bias.split(self.halves),
        )
        first, second = zip(*parts, strict=True)
        return torch.cat([self.batch_norm(*first), self.image_norm(*second)], 1)

    def image_norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.group_norm(x.contiguous(), self.groups, weight, bias, EPS)

    def scale_shift(self, mean: Tensor, var: Tensor, groups: Groups) -> ScaleShift:
        means, variances = mean.split(self.halves, 1), var.split(self.halves, 1)
        first = self.spread_moments(means[0], variances[0], groups)
        second = (part.expand_as(means[1]) for part in self.image_moments(means[1], variances[1]))
        return self.standardising(*(torch.cat(pair, 1) for pair in zip(first, second, strict=True)))

    def image_moments(self, mean: Tensor, var: Tensor) -> Moments:
        return pool_channels(mean, var, self.groups)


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
        parts = moments(x, INSTANCE), moments(x, LAYER)
        x = standardise(x, *_blend(parts, self.mean_logits, self.var_logits))
        return affine(x, weight, bias)

    def image_moments(self, mean: Tensor, var: Tensor) -> Moments:
        parts = (mean, var), pool_channels(mean, var, 1)
        return _blend(parts, self.mean_logits, self.var_logits)


def _blend(parts: Sequence[Moments], mean_logits: Tensor, var_logits: Tensor) -> Moments:
    means, variances = zip(*parts, strict=True)
    return _weighted(means, mean_logits), _weighted(variances, var_logits)


def _weighted(values: Sequence[Tensor], logits: Tensor) -> Tensor:
    first, *rest = map(torch.mul, logits.softmax(0).unbind(), values)
    return sum(rest, first)
