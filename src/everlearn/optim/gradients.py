"""Gradients as plain lists, so that no `.grad` is left behind between steps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

Losses = dict[str, Tensor]
Gradients = Sequence[Tensor | None]


def trainable(*modules: nn.Module) -> list[nn.Parameter]:
    return [weight for module in modules for weight in module.parameters() if weight.requires_grad]


def gradients(loss: Tensor, weights: Sequence[Tensor], retain_graph: bool = False) -> Gradients:
    """None for each weight that the loss does not depend on."""
    with torch.autocast(loss.device.type, enabled=False):  # keep the forward pass's own types
        return torch.autograd.grad(loss, weights, retain_graph=retain_graph, allow_unused=True)


def clipped(grads: Gradients, max_norm: float, eps: float = 1e-6) -> Gradients:
    """Shortened together, as `clip_grad_norm_` does."""
    norm = nn.utils.get_total_norm([grad for grad in grads if grad is not None])
    scale = (max_norm / (norm + eps)).clamp(max=1)
    return [None if grad is None else grad * scale for grad in grads]


def total(losses: Losses) -> Tensor:
    return torch.stack(list(losses.values())).sum()


def detached(losses: Losses) -> Losses:
    return {name: loss.detach() for name, loss in losses.items()}
