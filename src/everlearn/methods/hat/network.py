"""HAT's AlexNet-like network, in which each task gates every hidden unit."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.seeding import RandomStream, generator, seeded
from everlearn.core.state import append, to_device
from everlearn.nn.head import Head
from everlearn.nn.network import standardise

DROPOUT = (0.2, 0.2, 0.5, 0.5, 0.5)


class Layer(nn.Conv2d):
    """Convolution and ReLU, and the pool that follows. A kernel as large as the map is dense."""

    def __init__(self, inputs: int, units: int, kernel: int, pool: int) -> None:
        super().__init__(inputs, units, kernel)
        self.pool = nn.MaxPool2d(pool)
        # PyTorch's default shrinks the signal in every layer, and one pass never recovers it.
        nn.init.kaiming_normal_(self.weight, nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] == self.kernel_size:
            x = F.linear(x.flatten(1), self.weight.flatten(1), self.bias)[:, :, None, None]
        else:
            x = super().forward(x)
        flops.count(2 * x.numel() * self.weight[0].numel(), x)
        return F.relu(x)


class GatedNetwork(nn.Module):
    """Gates, embeddings and masks are vectors with one entry for each unit of each layer."""

    def __init__(
        self, width: int, image_size: int, seed: int, max_slope: float, dropout: bool
    ) -> None:
        super().__init__()
        self.seed, self.max_slope, self.dropout = seed, max_slope, dropout
        self.units = [width, 2 * width, 4 * width, 32 * width, 32 * width]
        with seeded(seed, "trunk"):
            self.layers = nn.ModuleList(_layers(self.units, image_size))
        self.head = Head(self.units[-1], seed)
        self.embeddings = nn.Parameter(torch.empty(0, sum(self.units)))
        self.dice = RandomStream(seed, "dropout")

    def grow(self, classes: int) -> None:
        self.head.grow(classes)

    def grow_tasks(self, tasks: int) -> None:
        for task in range(len(self.embeddings), tasks):
            draw = generator(self.seed, "gates", task)
            append(self.embeddings, torch.randn(1, sum(self.units), generator=draw))

    def gates(self, task: int, slope: float) -> Tensor:
        return torch.sigmoid(slope * self.embeddings[task])

    def features(self, images: Tensor, gates: Tensor) -> Tensor:
        x = standardise(images)
        for layer, gate, rate in zip(self.layers, gates.split(self.units), DROPOUT, strict=True):
            x = cast(Layer, layer).pool(self._drop(layer(x), rate)) * gate[:, None, None]
        return x.flatten(1)

    def embed(self, images: Tensor, task: int) -> Tensor:
        return self.features(images, self.gates(task, self.max_slope))

    def classify(self, features: Tensor, task: int) -> Tensor:
        return self.head(features)

    def freedom(self, used: Tensor) -> list[Tensor]:
        """How much of its gradient each parameter of `layers` keeps, given the units in use."""
        outputs = used.split(self.units)
        inputs = [used.new_ones(3), *outputs[:-1]]  # every task uses the pixels
        shares = []
        for after, before in zip(outputs, inputs, strict=True):
            shares += [1 - torch.minimum(after[:, None], before)[:, :, None, None], 1 - after]
        return shares

    def _drop(self, x: Tensor, rate: float) -> Tensor:
        if not (self.training and self.dropout):
            return x
        kept = torch.rand(x.shape, generator=self.dice.roll()) >= rate
        return x * to_device(kept, x.device) / (1 - rate)


def _layers(units: list[int], side: int) -> list[Layer]:
    """Kernels and pools shrink to fit small images. The last pool grows with large ones."""
    layers: list[Layer] = []
    for index, (inputs, outputs) in enumerate(zip([3, *units[:-1]], units, strict=True)):
        kernel = min(4 - index, side) if index < 3 else side
        side -= kernel - 1
        pool = min(2, side) if index < 2 else max(side // 2, 1)
        side //= pool
        layers.append(Layer(inputs, outputs, kernel, pool))
    return layers
