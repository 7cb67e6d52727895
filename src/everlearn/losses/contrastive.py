"""Khosla et al., "Supervised contrastive learning", 2020."""

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.core.flops import count


def supervised_contrastive(embeddings: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Pull embeddings with one label together. A row that shares no label is no anchor."""
    unit = F.normalize(embeddings)
    logits = (unit @ unit.T).float() / temperature
    count(2 * len(unit) * unit.numel(), logits)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    positives = (labels[:, None] == labels) & ~itself
    log_chances = logits.masked_fill(itself, torch.finfo(logits.dtype).min).log_softmax(1)
    per_anchor = -log_chances.masked_fill(~positives, 0).sum(1) / positives.sum(1).clamp(min=1)
    return per_anchor.sum() / positives.any(1).sum().clamp(min=1)
