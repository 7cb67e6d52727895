"""Hayes and Kanan, "Lifelong machine learning with deep streaming linear discriminant analysis"."""

import torch
from pydantic import Field
from torch import Tensor

from everlearn.learner.closed_form import ClosedFormLearner, SolvedHead
from everlearn.methods.registry import register


class Discriminant(SolvedHead):
    def solve(self, counts: Tensor, means: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
        width = len(scatter)
        freedom = float(counts.sum()) - len(counts)
        # One imagined deviation keeps the variance positive when there are no real ones.
        variance = (scatter.trace() + 0.5 * means.square().sum(1).mean()) / (freedom + 1) / width
        sphere = variance * torch.eye(width, dtype=scatter.dtype)
        within = scatter / freedom if freedom else sphere

        shrinkage = self.config.shrinkage or width / (width + freedom)
        factor = torch.linalg.cholesky((1 - shrinkage) * within + shrinkage * sphere)
        precision = torch.cholesky_inverse(factor)
        weight = means @ precision
        bias = -0.5 * (weight * means).sum(1)
        if self.config.correct_rare:
            # A mean of n images is itself off by this squared distance / n, on average.
            bias += 0.5 * (precision * within).sum() / counts
        return weight, bias


@register("slda")
class Slda(ClosedFormLearner):
    """Class means and one shared covariance, on a frozen encoder. Nothing is trained."""

    class Config(ClosedFormLearner.Config):
        shrinkage: float | None = Field(None, ge=1e-6, le=1)
        """Pull of the covariance toward a sphere. Unset: strong with few images, then weaker."""
        correct_rare: bool = True
        """Take away the handicap that a noisy mean gives a class with few images."""

    Head = Discriminant
