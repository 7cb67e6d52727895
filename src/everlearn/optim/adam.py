"""Adam whose slots are part of `state_dict`, and grow with the weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from everlearn.core.state import Counters, pad_to
from everlearn.optim.gradients import Gradients


class Adam(nn.Module):
    """Pass the same weights, in the same order, to every call; new ones go at the end."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.steps = Counters()

    def grow(self, weights: Sequence[Tensor]) -> None:
        for index, weight in enumerate(weights):
            for name in (f"mean_{index}", f"square_{index}"):
                if index < len(self.steps.values):
                    pad_to(self.get_buffer(name), *weight.shape)
                else:
                    self.register_buffer(name, torch.zeros_like(weight))
        self.steps.pad(len(weights))

    @torch.no_grad()
    def descend(self, weights: Sequence[Tensor], slopes: Gradients) -> None:
        """One step. A weight without a gradient is not touched, and neither are its slots."""
        given = {index: slope for index, slope in enumerate(slopes) if slope is not None}
        adam(
            [weights[index] for index in given],
            list(given.values()),
            [self.get_buffer(f"mean_{index}") for index in given],
            [self.get_buffer(f"square_{index}") for index in given],
            [],
            [torch.tensor(float(self.steps.values[index])) for index in given],
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        for index in given:
            self.steps.values[index] += 1
