"""Prabhu et al., "GDumb: a simple approach that questions our progress in continual learning",
2020."""

import copy
import math

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.core.seeding import generator
from everlearn.core.state import Counter, to_device
from everlearn.learner.base import Learner, Losses, Setup
from everlearn.learner.sgd import MemorySize, Rate, ReplayLearner
from everlearn.memory.balanced import Balanced
from everlearn.methods.registry import register
from everlearn.nn.augment import crop_and_flip
from everlearn.nn.cached import CachedWeights
from everlearn.nn.network import Network, evaluating
from everlearn.optim.gradients import clipped, gradients, trainable
from everlearn.optim.optimizer import Momentum, Optimizer, OptimizerConfig, WeightDecay

_LOWEST_RATE = 0.01  # as a share of the highest
_LARGEST_NORM = 10.0
_NEVER = -1e4  # the logit of a class with no stored image


@register("gdumb")
class GDumb(ReplayLearner, CachedWeights):
    """Only stores a class-balanced sample, and trains a new network on it for each evaluation."""

    class Config(OptimizerConfig, Learner.Config):
        lr: Rate = 0.05
        """The highest learning rate of the schedule."""
        momentum: Momentum = 0.9
        weight_decay: WeightDecay = 1e-6
        memory_size: MemorySize = 1000
        """Images kept in all, shared evenly between the classes."""
        epochs: PositiveInt = 32
        """Passes over the memory. The schedule ends at its lowest rate after a power of 2."""
        batch_size: PositiveInt = 16
        """Stored images in each step."""
        augment: bool = True
        """Crop and flip the stored images."""
        cutmix: float = Field(0.5, ge=0, le=1)
        """The chance that a step uses CutMix."""

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.trains = [weight.requires_grad for weight in self.net.parameters()]
        self.initial = copy.deepcopy(self.net).requires_grad_(False)
        self.trained_at = Counter()  # the memory's number of writes when `net` was trained

    def build_memory(self) -> Balanced:
        return Balanced(self.config.memory_size, self.setup.image_size, self.setup.seed)

    def observe(self, batch: Batch) -> Losses:
        writes = self.memory.writes.value
        self.memory.add(batch)
        if self.memory.writes.value != writes:
            self._derived.clear()
        return {}

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        for net in (self.initial, *self._derived.values()):
            net.grow(layout.classes)

    def end_task(self, task: int) -> None:
        self.catch_up()

    def catch_up(self) -> None:
        self._derived.clear()  # so that the cost does not depend on earlier evaluations
        self.net.load_state_dict(self.trained().state_dict())
        self.trained_at.value = self.memory.writes.value

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        with evaluating(net := self.trained()):
            return self.within(self.among_stored(net(images)), task)

    def inspect(self, images: Tensor, task: int | None = None) -> dict[str, Tensor]:
        with evaluating(net := self.trained()):
            return {"embedding": net.features_groups(images)[0]}

    def trained(self) -> Network:
        """The network for the present memory. Within a task it is a cache, and is not saved."""
        if self.trained_at.value == self.memory.writes.value:
            return self.net
        return self.derive("network", self.train_on_memory)

    @torch.enable_grad()
    def train_on_memory(self) -> Network:
        config, stored = self.config, self.memory.read(self.memory.filled())
        net, optimizer = copy.deepcopy(self.initial).train(), Optimizer.from_config(config)
        for weight, trains in zip(net.parameters(), self.trains, strict=True):
            weight.requires_grad_(trains)
        weights, draws = trainable(net), generator(self.setup.seed, "gdumb")
        for epoch in range(config.epochs):
            batches = torch.randperm(len(stored), generator=draws).split(config.batch_size)
            for index, rows in enumerate(batches):
                batch = stored[to_device(rows, stored.labels.device)]
                grads = gradients(self.training_loss(net, batch, draws), weights)
                optimizer.lr = config.lr * schedule(epoch + (index + 0.5) / len(batches))
                optimizer.step(weights, clipped(grads, _LARGEST_NORM, eps=0))
        return net.requires_grad_(False)

    def training_loss(self, net: Network, batch: Batch, draws: torch.Generator) -> Tensor:
        images, others, share = batch.images, batch, 0.0
        if self.config.augment:
            images = crop_and_flip(images, draws, self.setup.flip)
        if torch.rand((), generator=draws) < self.config.cutmix:
            order = to_device(torch.randperm(len(batch), generator=draws), images.device)
            images, share = cut_and_mix(images, images[order], draws)
            others = batch[order]
        logits = self.among_stored(net(images))
        own, mixed_in = (self.cross_entropy(logits, each) for each in (batch, others))
        return (1 - share) * own + share * mixed_in

    def among_stored(self, logits: Tensor) -> Tensor:
        stored = torch.zeros_like(self.task_of_class, dtype=torch.bool)
        stored.index_fill_(0, self.memory.labels[: len(self.memory)], True)
        return logits.masked_fill(~stored, _NEVER)


def schedule(epoch: float) -> float:
    """The rate as a share of the highest: one epoch of warm-up, then cosines of 1, 2, 4, ..."""
    if epoch < 1:
        return epoch
    period = 2 ** math.floor(math.log2(epoch))
    return _LOWEST_RATE + (1 - _LOWEST_RATE) * (1 + math.cos(math.pi * (epoch / period - 1))) / 2


def cut_and_mix(images: Tensor, others: Tensor, draws: torch.Generator) -> tuple[Tensor, float]:
    """Paste one random box of `others` into `images`. Also returns its share of the area."""
    area, *centre = torch.rand(3, generator=draws).tolist()
    reach = area**0.5 / 2
    rows, columns = (
        slice(max(round((middle - reach) * side), 0), round((middle + reach) * side))
        for middle, side in zip(centre, images.shape[2:], strict=True)
    )
    mixed = images.clone()
    mixed[..., rows, columns] = box = others[..., rows, columns]
    return mixed, box.numel() / images.numel()
