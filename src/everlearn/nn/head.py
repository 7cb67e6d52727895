"""A linear output layer that grows with the classes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.seeding import generator
from everlearn.core.state import append


class Head(nn.Module):
    """Each class's row is drawn from its own seed, so it is the same whenever it is added."""

    def __init__(self, features: int, seed: int) -> None:
        super().__init__()
        self.features, self.seed = features, seed
        self.weight = nn.Parameter(torch.empty(0, features))
        self.bias = nn.Parameter(torch.empty(0))

    def grow(self, classes: int) -> None:
        new = [self._draw(label) for label in range(len(self.bias), classes)]
        if new:
            rows = torch.stack(new)
            append(self.weight, rows[:, :-1])
            append(self.bias, rows[:, -1])

    def forward(self, features: Tensor) -> Tensor:
        logits = self.score(features)
        flops.count(2 * features.shape[0] * self.weight.numel(), logits)
        return logits

    def score(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)

    def _draw(self, label: int) -> Tensor:
        uniform = torch.rand(self.features + 1, generator=generator(self.seed, "head", label))
        return (2 * uniform - 1) * self.features**-0.5  # nn.Linear's own range


class CosineHead(Head):
    def __init__(self, features: int, seed: int, scale: float) -> None:
        super().__init__(features, seed)
        self.scale = scale
        self.bias.requires_grad_(False)  # a cosine has no use for it

    def score(self, features: Tensor) -> Tensor:
        return self.scale * F.linear(F.normalize(features), F.normalize(self.weight))
