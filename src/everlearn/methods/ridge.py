"""McDonnell et al., "RanPAC: random projections and pre-trained models for continual learning"."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.seeding import generator
from everlearn.learner.closed_form import ClosedFormLearner, SolvedHead
from everlearn.methods.registry import register
from everlearn.nn.cached import is_recording


class Regression(SolvedHead):
    projection: Tensor

    def __init__(self, config: Any, width: int, seed: int) -> None:
        super().__init__(config, width + config.features, seed)
        draws = torch.randn(width, config.features, generator=generator(seed, "projection"))
        self.register_buffer("projection", draws)

    def features(self, embeddings: Tensor) -> Tensor:
        if not is_recording():
            flops.count(2 * len(embeddings) * self.projection.numel())
        random = F.normalize((embeddings @ self.projection.to(embeddings)).relu(), dim=1)
        return torch.cat([embeddings, random * embeddings.norm(dim=1, keepdim=True)], dim=1)

    def solve(self, counts: Tensor, means: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
        images, classes = counts.sum(), len(counts)
        # The second moment of the features, had every class been equally common.
        moment = scatter / images + means.T @ means / classes
        penalty = self.config.penalty or len(self.projection) / images
        moment.diagonal().add_(penalty * moment.trace() / len(moment))
        weight = torch.cholesky_solve(means.T / classes, torch.linalg.cholesky(moment)).T
        return weight, torch.zeros_like(counts)


@register("ridge")
class Ridge(ClosedFormLearner):
    """Ridge regression on random features of a frozen encoder. Nothing is trained."""

    class Config(ClosedFormLearner.Config):
        features: int = Field(2048, ge=1, le=10_000)
        """Random features added to the embedding. The state grows with their square."""
        penalty: float | None = Field(None, ge=1e-6, le=1e6)
        """Ridge penalty, in mean squares of a feature. Unset: embedding width / images seen."""

    Head = Regression
