"""Optimisers whose state is part of `state_dict`, and grows with the weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from everlearn.core.state import Counters, pad_to
from everlearn.optim.gradients import Gradients, Losses, detached, gradients, total


class Optimizer(nn.Module):
    """Plain SGD, and the interface of the others."""

    def __init__(self, lr: float) -> None:
        super().__init__()
        self.lr = lr

    def grow(self, weights: Sequence[Tensor]) -> None:
        """Allocate state for all the weights that steps may change."""

    def minimize(self, losses: Losses, weights: Sequence[Tensor]) -> Losses:
        """One step on the sum of the losses. Returns their values."""
        self.step(weights, gradients(total(losses), weights))
        return detached(losses)

    @torch.no_grad()
    def step(self, weights: Sequence[Tensor], grads: Gradients) -> None:
        """One step along given gradients. A weight without one is not touched."""
        for weight, grad in zip(weights, grads, strict=True):
            if grad is not None:
                weight.add_(grad, alpha=-self.lr)


class Adam(Optimizer):
    def __init__(self, lr: float) -> None:
        super().__init__(lr)
        self.steps = Counters()

    def grow(self, weights: Sequence[Tensor]) -> None:
        self.places = {weight: place for place, weight in enumerate(weights)}
        for weight, place in self.places.items():
            for name in (f"mean_{place}", f"square_{place}"):
                if place < len(self.steps.values):
                    pad_to(self.get_buffer(name), *weight.shape)
                else:
                    self.register_buffer(name, torch.zeros_like(weight))
        self.steps.pad(len(weights))

    @torch.no_grad()
    def step(self, weights: Sequence[Tensor], grads: Gradients) -> None:
        pairs = zip(weights, grads, strict=True)
        given = {weight: grad for weight, grad in pairs if grad is not None}
        places = [self.places[weight] for weight in given]
        adam(
            list(given),
            list(given.values()),
            [self.get_buffer(f"mean_{place}") for place in places],
            [self.get_buffer(f"square_{place}") for place in places],
            [],
            [torch.tensor(float(self.steps.values[place])) for place in places],
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        for place in places:
            self.steps.values[place] += 1
