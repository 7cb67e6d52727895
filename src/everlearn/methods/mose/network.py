"""A ResNet whose four stages each end in an expert with its own classifier and projection."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.flops import count
from everlearn.core.seeding import derive_seed, seeded
from everlearn.nn.config import ModelConfig, NormName
from everlearn.nn.conv import Conv, Linear
from everlearn.nn.head import Head
from everlearn.nn.network import Images, Network
from everlearn.nn.norms import make_norm
from everlearn.nn.resnet import ResNet, Unit


class Experts(Network):
    trunk: ResNet

    def __init__(self, model: ModelConfig, image_size: int, seed: int, projection: int) -> None:
        super().__init__(model, image_size, seed)
        *shallow, features = self.trunk.widths
        with seeded(seed, "experts"):
            self.aligners = nn.ModuleList(Aligner(each, features, model.norm) for each in shallow)
            self.projectors = nn.ModuleList(Linear(features, projection) for _ in range(4))
            self.student = Linear(features, features)
        self.shallow_heads = nn.ModuleList(
            Head(features, derive_seed(seed, "expert", stage)) for stage in range(3)
        )

    @property
    def heads(self) -> list[Head]:
        return [*self.shallow_heads, self.head]  # type: ignore[list-item]

    def grow(self, classes: int) -> None:
        for head in self.heads:
            head.grow(classes)

    def experts(self, images: Images) -> list[Tensor]:
        """Each expert's features, the shallowest first."""
        *shallow, deepest = self.trunk.stages_groups(self.input_maps(images))[0]
        maps = [align(x.contiguous()) for align, x in zip(self.aligners, shallow, strict=True)]
        return [x.mean((2, 3)) for x in (*maps, deepest)]


class Aligner(nn.Module):
    """Gates a stage's map, then halves its size and doubles its width until it has `features`."""

    def __init__(self, channels: int, features: int, norm: NormName) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            _reducing_unit(channels, channels, norm), make_norm(norm, channels), nn.ReLU()
        )
        self.units = nn.Sequential()
        while channels < features:
            self.units.append(_reducing_unit(channels, 2 * channels, norm))
            channels *= 2

    def forward(self, x: Tensor) -> Tensor:
        gate = F.interpolate(self.gate(x), x.shape[2:], mode="bilinear")
        return self.units(x * torch.sigmoid(gate))


class Depthwise(nn.Conv2d):
    def __init__(self, channels: int, stride: int) -> None:
        super().__init__(channels, channels, 3, stride, 1, groups=channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        count(2 * 9 * y.numel(), y)
        return y


def _reducing_unit(channels: int, out_channels: int, norm: NormName) -> nn.Module:
    return nn.Sequential(
        Depthwise(channels, stride=2),
        Unit(Conv(channels, channels, 1), norm),
        Depthwise(channels, stride=1),
        Unit(Conv(channels, out_channels, 1), norm),
    )
