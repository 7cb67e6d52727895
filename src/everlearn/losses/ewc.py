"""Quadratic penalties that hold weights near the values they had at the ends of earlier tasks.

Task t adds (λ/2) Σ F_t (θ − θ_t)². A sum of such terms is a constant plus one term whose F is
Σ F_t and whose centre is the F-weighted mean of the θ_t. Only that term is kept, so the gradient
is that of separate penalties and the state does not grow with the tasks.

An SGD step on it moves a weight by the share rate · λ · F of the way to its centre. Above 1 that
would overshoot and above 2 diverge, so the share is capped at 1.
"""

from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from everlearn.core.state import Counter, pad_to
from everlearn.optim.gradients import Gradients
from everlearn.optim.optimizer import Optimizer

Strength = Annotated[float, Field(ge=0, le=1e15)]

Region = tuple[EllipsisType | slice, ...]
"""An index into a weight."""

WHOLE: Region = (...,)


class EwcPenalty(nn.Module):
    """EWC's penalty, or without `fisher` an L2 penalty, where F is 1.

    Pass the same weights, in the same order, to every call. Under EWC they may grow.
    """

    def __init__(self, strength: float, rate: float, fisher: bool = True) -> None:
        super().__init__()
        self.strength, self.rate, self.fisher = strength, rate, fisher
        self.terms = nn.ModuleList()
        self.samples = Counter()
        self.tasks = Counter()

    def grow(self, weights: Sequence[Tensor]) -> None:
        if self.strength:  # a penalty that is off keeps no state
            self.terms.extend(_Term(weight, self.fisher) for weight in weights[len(self.terms) :])
        for term, weight in self._beside(weights) if self.fisher else ():
            for values in term.buffers():
                pad_to(values, *weight.shape)

    @torch.no_grad()
    def record(self, grads: Gradients, images: int = 1) -> None:
        """Add one sample to this task's F: the gradient of the mean loss of `images` images.

        Averaging n unrelated gradients divides their square by n, which is undone here.
        """
        self.samples.value += 1
        for term, grad in self._beside(grads) if self.fisher else ():
            if grad is not None:
                term.squares.addcmul_(grad, grad, value=images)

    @torch.no_grad()
    def consolidate(self, weights: Sequence[Tensor]) -> None:
        """End a task: anchor the weights where they are, if anything was recorded."""
        if not self.samples.value:
            return
        for term, weight in self._beside(weights):
            if self.fisher:
                importance = term.squares / self.samples.value
                term.squares.zero_()
            else:
                importance = torch.ones_like(term.share)
            added = (importance * self.strength * self.rate).clamp(max=1)
            term.share += added
            term.centre.lerp_(weight, torch.where(term.share > 0, added / term.share, 1))
            term.share.clamp_(max=1)
        self.samples.value = 0
        self.tasks.value += 1

    @torch.no_grad()
    def step(
        self, weights: Sequence[Tensor], regions: Sequence[Region | None] | None = None
    ) -> None:
        """One SGD step on the penalty of each weight, or only of its region."""
        if not self.tasks.value:
            return
        for index, (term, weight) in enumerate(self._beside(weights)):
            region = WHOLE if regions is None else regions[index]
            if region is not None:
                share = term.share[region] if self.fisher else term.share
                weight[region].lerp_(term.centre[region], share)

    @torch.no_grad()
    def step_with(
        self,
        optimizer: Optimizer,
        weights: Sequence[Tensor],
        grads: Gradients,
        regions: Sequence[Region | None] | None = None,
    ) -> None:
        """One step on a loss and the penalty. Weights without a penalty may follow the others."""
        held, grads = weights[: len(self.terms)], list(grads)
        if optimizer.is_plain:  # the same step, without a copy of the gradient
            self.step(held, regions)
        elif self.tasks.value:
            for index, (term, weight) in enumerate(self._beside(held)):
                if (region := WHOLE if regions is None else regions[index]) is not None:
                    pull = torch.zeros_like(weight)
                    pull[region] = ((weight - term.centre) * term.share)[region] / self.rate
                    grad = grads[index]
                    grads[index] = pull if grad is None else pull.add_(grad)
        optimizer.step(weights, grads)

    @torch.no_grad()
    def penalty(self, weights: Sequence[Tensor]) -> Tensor:
        """The penalty's value above its minimum."""
        total = weights[0].new_zeros(())
        for term, weight in self._beside(weights) if self.tasks.value else ():
            total += (weight - term.centre).square_().mul_(term.share).sum()
        return total / (2 * self.rate)

    def _beside(self, values: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        return zip(self.terms, values, strict=bool(self.terms))


class _Term(nn.Module):
    def __init__(self, weight: Tensor, fisher: bool) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros_like(weight))
        self.register_buffer("share", weight.new_zeros(weight.shape if fisher else ()))
        if fisher:
            self.register_buffer("squares", torch.zeros_like(weight))
