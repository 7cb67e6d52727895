"""McDonnell et al., "RanPAC: random projections and pre-trained models for continual learning"."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.seeding import generator
from everlearn.learner.closed_form import ClosedFormLearner
from everlearn.methods.registry import register
from everlearn.nn.cached import is_recording
from everlearn.nn.closed_form.head import Metric, SolvedHead


class Regression(SolvedHead):
    projection: Tensor

    def __init__(self, config: Any, width: int, seed: int, view: str = "summary") -> None:
        # The state grows with the square of the features, so only one view gets random ones.
        features = config.features if view == "summary" else 0
        super().__init__(config, width + features, seed, view)
        draws = torch.randn(width, features, generator=generator(seed, "projection"))
        self.register_buffer("projection", draws)

    def features(self, embeddings: Tensor) -> Tensor:
        if not is_recording():
            flops.count(2 * len(embeddings) * self.projection.numel())
        random = F.normalize((embeddings @ self.projection.to(embeddings)).relu(), dim=1)
        return torch.cat([embeddings, random * embeddings.norm(dim=1, keepdim=True)], dim=1)

    def metric(self, counts: Tensor, means: Tensor, scatter: Tensor) -> Metric:
        """The second moment of the features, had every class been equally common."""
        images, classes = float(counts.sum()), len(counts)
        moment = scatter / images + means.T @ means / classes
        penalty = self.config.penalty or len(self.projection) / images
        moment.diagonal().add_(penalty * moment.trace() / len(moment))
        return Metric(moment, 1 / images, 1 / classes)

    def score(self, inner: Tensor, norms: Tensor, counts: Tensor, noise: Tensor) -> Tensor:
        return inner / counts.shape[-1]


@register("ridge")
class Ridge(ClosedFormLearner):
    """Ridge regression on random features of a frozen encoder. Nothing is trained."""

    class Config(ClosedFormLearner.Config):
        features: int = Field(2048, ge=1, le=10_000)
        """Random features added to the embedding. The state grows with their square."""
        penalty: float | None = Field(None, ge=1e-6, le=1e6)
        """Ridge penalty, in mean squares of a feature. Unset: embedding width / images seen."""

    Head = Regression
