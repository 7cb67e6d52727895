"""Point-wise distillation: KL(teacher ‖ student) over each image's classes in the mask `among`.

There is no factor for the temperature. Images whose mask is empty are left out of the means.
"""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from everlearn.core.settings import Settings
from everlearn.memory.slots import Replay

# A mean over fewer outputs, as in a head that has only begun to grow, is too steep for SGD.
FEWEST_OUTPUTS = 10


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


def logit_error(logits: Tensor, past: Replay) -> Tensor:
    """The squared distance from the stored logits, averaged over images and classes.

    A class added since an image was stored is held at that image's lowest logit. Left free, it
    would rise above the old classes, since nothing else speaks against it.
    """
    lowest = past.logits.masked_fill(~past.recorded, torch.inf).amin(1, keepdim=True)
    errors = logits - past.logits.where(past.recorded, lowest)
    errors = errors.where(past.recorded.any(1, keepdim=True), 0)
    return errors.square().sum() / max(len(past), 1) / max(logits.shape[1], FEWEST_OUTPUTS)


def _divergences(student: Tensor, teacher: Tensor, among: Tensor, temperature: float) -> Tensor:
    def log_probabilities(logits: Tensor) -> Tensor:
        softened = logits / temperature
        # The lowest finite value, since an all-infinite row would give NaN.
        softened = softened.masked_fill(~among, torch.finfo(softened.dtype).min)
        return softened.log_softmax(1).masked_fill(~among, 0)

    target, present = log_probabilities(teacher), log_probabilities(student)
    return (target.exp() * (target - present)).sum(1)
