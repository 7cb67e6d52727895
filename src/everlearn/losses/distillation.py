"""Point-wise distillation: KL(teacher ‖ student) over each image's classes in the mask `among`.

There is no factor for the temperature. Images whose mask is empty are left out of the means.
"""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from everlearn.core.settings import Settings


class DistillationConfig(Settings):
    distill_weight: NonNegativeFloat = 10.0
    """Weight of the point-wise distillation loss; 0 turns it off."""
    distill_temperature: PositiveFloat = 2.0
    """Softmax temperature of the point-wise distillation loss."""


def distillation(student: Tensor, teacher: Tensor, among: Tensor, temperature: float) -> Tensor:
    """The divergence, averaged over images and classes."""
    per_image = _divergences(student, teacher, among, temperature) / among.sum(1).clamp(min=1)
    return per_image.sum() / among.any(1).sum().clamp(min=1)


def divergence(student: Tensor, teacher: Tensor, among: Tensor, temperature: float) -> Tensor:
    """The divergence, averaged over images only."""
    per_image = _divergences(student, teacher, among, temperature)
    return per_image.sum() / among.any(1).sum().clamp(min=1)


def _divergences(student: Tensor, teacher: Tensor, among: Tensor, temperature: float) -> Tensor:
    def log_probabilities(logits: Tensor) -> Tensor:
        softened = logits / temperature
        # The lowest finite value, since an all-infinite row would give NaN.
        softened = softened.masked_fill(~among, torch.finfo(softened.dtype).min)
        return softened.log_softmax(1).masked_fill(~among, 0)

    target, present = log_probabilities(teacher), log_probabilities(student)
    return (target.exp() * (target - present)).sum(1)
