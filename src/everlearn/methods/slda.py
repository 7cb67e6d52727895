"""Hayes and Kanan, "Lifelong machine learning with deep streaming linear discriminant analysis"."""

from pydantic import Field
from torch import Tensor

from everlearn.learner.closed_form import ClosedFormLearner
from everlearn.methods.registry import register
from everlearn.nn.closed_form.head import Metric, SolvedHead


class Discriminant(SolvedHead):
    def metric(self, counts: Tensor, means: Tensor, scatter: Tensor) -> Metric:
        """The covariance within classes, shrunk toward a sphere."""
        width = len(scatter)
        freedom = float(counts.sum()) - len(counts)
        # One imagined deviation keeps the variance positive when there are no real ones.
        variance = (scatter.trace() + 0.5 * means.square().sum(1).mean()) / (freedom + 1) / width
        # On validation images, the other views did better with less shrinkage.
        adaptive = (width / (width + freedom)) ** (1 if self.view == "summary" else 2)
        shrinkage = (self.config.shrinkage or adaptive) if freedom else 1
        share = (1 - shrinkage) / max(freedom, 1)
        covariance = share * scatter
        covariance.diagonal().add_(shrinkage * variance)
        return Metric(covariance, share)

    def score(self, inner: Tensor, norms: Tensor, counts: Tensor, noise: Tensor) -> Tensor:
        if self.config.correct_rare:
            norms = norms - noise / counts  # what a mean of so few images is off by, on average
        return inner - 0.5 * norms


@register("slda")
class Slda(ClosedFormLearner):
    """Class means and one shared covariance, on a frozen encoder. Nothing is trained."""

    class Config(ClosedFormLearner.Config):
        shrinkage: float | None = Field(None, ge=1e-6, le=1)
        """Pull of the covariance toward a sphere. Unset: strong with few images, then weaker."""
        correct_rare: bool = True
        """Take away the handicap that a noisy mean gives a class with few images."""

    Head = Discriminant
