"""Gradients as single vectors, for methods that compare or project them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from everlearn.optim.gradients import gradients

_CHUNK = 2**18  # bounds the double-precision copy


def flat_gradient(loss: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Zero where the loss does not depend on a weight, so that all vectors line up."""
    pairs = zip(weights, gradients(loss, weights), strict=True)
    grads = [torch.zeros_like(weight) if grad is None else grad for weight, grad in pairs]
    return torch.cat([grad.flatten() for grad in grads])


def unflatten(vector: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of each weight, from a vector laid out as `flat_gradient`'s."""
    pairs = zip(weights, vector.split([weight.numel() for weight in weights]), strict=True)
    return [part.view_as(weight) for weight, part in pairs]


def inner_products(vectors: Sequence[Tensor]) -> Tensor:
    """The matrix of all dot products, in double precision and on the host."""
    device = torch.device("cpu") if vectors[0].is_mps else vectors[0].device  # MPS has no doubles
    products = torch.zeros(len(vectors), len(vectors), dtype=torch.float64, device=device)
    for parts in zip(*(vector.split(_CHUNK) for vector in vectors), strict=True):
        rows = torch.stack(parts).to(device).double()
        products += rows @ rows.T
    return products.cpu()
