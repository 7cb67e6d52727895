"""RPSnet's grid of modules: nine layers, each with several that run in parallel.

One module from each layer makes a ResNet-18.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import cast

from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.seeding import seeded
from everlearn.core.state import Counters
from everlearn.nn.config import ModelConfig
from everlearn.nn.conv import Conv
from everlearn.nn.head import Head
from everlearn.nn.multiscale import MultiScale
from everlearn.nn.network import evaluating, standardise
from everlearn.nn.resnet import Unit

LAYERS = 9

Path = Sequence[int]
"""A module from each layer, as positions in `PathNetwork.grid`."""


class Branch(nn.Module):
    """A residual block's branch. Where the map shrinks, it brings its own shortcut."""

    def __init__(self, inputs: int, channels: int, model: ModelConfig) -> None:
        super().__init__()
        stride = 1 if inputs == channels else 2
        self.first = Unit(Conv(inputs, channels, 3, stride), model.norm)
        self.second = Unit(Conv(channels, channels, 3), model.norm, relu=False)
        self.shortcut = None
        if stride > 1:
            self.shortcut = Unit(Conv(inputs, channels, 1, stride), model.norm, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), None if self.shortcut is None else self.shortcut(x))


class PathNetwork(nn.Module):
    """Holds a head for each candidate path, and one for the finished tasks."""

    def __init__(self, model: ModelConfig, modules: int, candidates: int, seed: int) -> None:
        super().__init__()
        self.model, self.per_layer, self.seed = model, modules, seed
        self.widths = [model.width, *(model.width * 2 ** (block // 2) for block in range(8))]
        self.stem = "3x3" if model.encoder else model.stem
        with seeded(seed, "encoder"):
            self.encoder = MultiScale(model) if model.encoder else None
        self.grid = nn.ModuleList(self._build(place) for place in range(LAYERS * modules))
        self.frozen = Counters()  # the positions of the modules on finished tasks' paths
        self.head = Head(self.widths[-1], seed)
        self.trial_heads = nn.ModuleList(Head(self.widths[-1], seed) for _ in range(candidates))

    def grow(self, classes: int) -> None:
        for head in (self.head, *self.trial_heads):
            cast(Head, head).grow(classes)

    def encode(self, images: Tensor) -> Tensor:
        return standardise(images) if self.encoder is None else self.encoder(images)

    def features(self, x: Tensor, path: Path = ()) -> Tensor:
        """Pooled features of encoded images, through the frozen modules and those on `path`."""
        active = sorted({*self.frozen.values, *path})
        with ExitStack() as modes:
            for place in self.frozen.values:  # or their running statistics would move
                modes.enter_context(evaluating(self.grid[place]))
            for layer in range(LAYERS):
                parts = [self.grid[at](x) for at in active if at // self.per_layer == layer]
                if layer and self.widths[layer] == self.widths[layer - 1]:
                    parts.append(x)
                x = F.relu(sum(parts[1:], parts[0]))
                if not layer and self.stem != "3x3":
                    x = F.max_pool2d(x, 3, 2, 1)
        return x.mean((2, 3))

    def free_modules(self, path: Path) -> list[nn.Module]:
        return [self.grid[place] for place in path if place not in self.frozen.values]

    def keep(self, paths: Sequence[Path], winner: int) -> None:
        """Freeze the winner's path and keep its head. What the others learned is dropped."""
        self.frozen.values = sorted({*self.frozen.values, *paths[winner]})
        for place in {place for path in paths for place in path} - {*self.frozen.values}:
            self.grid[place].load_state_dict(self._build(place).state_dict())
        for head in (self.head, *self.trial_heads):
            head.load_state_dict(self.trial_heads[winner].state_dict())

    def _build(self, place: int) -> nn.Module:
        layer, model = place // self.per_layer, self.model
        with seeded(self.seed, "module", place):
            if layer:
                return Branch(self.widths[layer - 1], self.widths[layer], model)
            size, stride = (7, 2) if self.stem == "7x7-pool" else (3, 1)
            inputs = model.width if model.encoder else 3
            return Unit(Conv(inputs, model.width, size, stride), model.norm)
