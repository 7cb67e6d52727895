"""The Kullback-Leibler divergence between two sets of logits."""

import torch
from torch import Tensor


def image_divergences(
    student: Tensor, teacher: Tensor, among: Tensor, temperature: float
) -> Tensor:
    """Each image's KL(teacher ‖ student) over its classes in the mask `among`; 0 if it has none."""
    # The lowest finite value, since an all-infinite row would give NaN.
    softened = torch.stack([teacher, student]) / temperature
    softened = softened.masked_fill(~among, torch.finfo(softened.dtype).min)
    target, present = softened.log_softmax(2).masked_fill(~among, 0)
    return (target.exp() * (target - present)).sum(1)


def divergence(student: Tensor, teacher: Tensor, among: Tensor, temperature: float) -> Tensor:
    """The mean of `image_divergences` over the images that have classes in `among`."""
    each = image_divergences(student, teacher, among, temperature)
    return each.sum() / among.any(1).sum().clamp(min=1)
