"""Batch normalisation and its variants."""

import torch
from torch import Tensor, nn

from everlearn.kernels.groups import Groups, pool_channels
from everlearn.kernels.normalise import ScaleShift
from everlearn.nn.norms.base import (
    BATCH,
    EPS,
    INSTANCE,
    Norm,
    RunningNorm,
    affine,
    default_groups,
    moments,
    per_channel,
)


class BatchNorm(RunningNorm):
    """Batch normalisation that also accepts one value a channel."""

    in_library = True

    def forward(self, x: Tensor) -> Tensor:
        return self.batch_norm(x, self.weight, self.bias)

    def scale_shift(self, mean: Tensor, var: Tensor, groups: Groups) -> ScaleShift:
        scale, shift = self.standardising(*self.group_moments(mean, var, groups))
        return groups.spread(scale), groups.spread(shift)


class ContinualNorm(RunningNorm):
    """Group normalisation with no scale or shift, then batch normalisation."""

    in_library = True

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.groups = default_groups(channels)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.group_norm(x.contiguous(), self.groups, eps=EPS)
        return self.batch_norm(x, self.weight, self.bias)

    def scale_shift(self, mean: Tensor, var: Tensor, groups: Groups) -> ScaleShift:
        centre, spread = pool_channels(mean, var, self.groups)
        inner = (spread + EPS).rsqrt()
        batch = self.spread_moments((mean - centre) * inner, var * inner.square(), groups)
        outer, shift = self.standardising(*batch)
        scale = inner * outer
        return scale, shift - centre * scale


class RepresentativeNorm(RunningNorm):
    """Batch normalisation between a centring and a scaling by each image's own means."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.centre_weight = nn.Parameter(torch.zeros(channels))
        self.gate_weight = nn.Parameter(torch.zeros(channels))
        self.gate_bias = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        x = x + per_channel(self.centre_weight) * x.mean(INSTANCE, keepdim=True)
        z = self.batch_norm(x, None, None)
        gate = affine(z.mean(INSTANCE, keepdim=True), self.gate_weight, self.gate_bias).sigmoid()
        return affine(z * gate, self.weight, self.bias)

    def scale_shift(self, mean: Tensor, var: Tensor, groups: Groups) -> ScaleShift:
        added = self.centre_weight * mean
        batch_mean, batch_var = self.spread_moments(mean + added, var, groups)
        centre, inner = batch_mean - added, (batch_var + EPS).rsqrt()
        gate = (self.gate_weight * (mean - centre) * inner + self.gate_bias).sigmoid()
        scale = inner * gate * self.weight
        return scale, self.bias - centre * scale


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
        if not self.training or len(x) == 0:
            return affine(x, *self._running_scale_shift())
        mean, var = moments(x, BATCH)
        std = (var + EPS).sqrt()
        r, d = self._correct(mean.flatten(), std.flatten(), len(x))
        return affine(affine((x - mean) / std, r, d), self.weight, self.bias)

    def scale_shift(self, mean: Tensor, var: Tensor, groups: Groups) -> ScaleShift:
        if not self.training:
            scale, shift = self._running_scale_shift()
            return scale.expand_as(mean), shift.expand_as(mean)
        mean, var = groups.pool(mean, var)
        std = (var + EPS).sqrt()
        corrections = map(self._correct, mean, std, groups.sizes)
        r, d = (torch.stack(rows) for rows in zip(*corrections, strict=True))
        scale = self.weight * r / std
        return groups.spread(scale), groups.spread(self.bias + self.weight * d - mean * scale)

    def _running_scale_shift(self) -> ScaleShift:
        scale = self.weight / self.running_std.clone()
        return scale, self.bias - self.running_mean.clone() * scale

    @torch.no_grad()
    def _correct(self, mean: Tensor, std: Tensor, images: int) -> tuple[Tensor, Tensor]:
        """One batch's r and d. The running moments then move towards it."""
        slack = self.images_seen.to(std.dtype) * 1e-4
        r_max, d_max = (1 + slack).clamp(max=3), slack.clamp(max=5)
        r = (std / self.running_std).clamp(1 / r_max, r_max)
        d = ((mean - self.running_mean) / self.running_std).clamp(-d_max, d_max)
        self.running_mean.lerp_(mean.to(self.running_mean), 0.01)
        self.running_std.lerp_(std.to(self.running_std), 0.01)
        self.images_seen += images
        return r, d
