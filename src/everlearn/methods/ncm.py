"""SimpleCIL: Zhou et al., "Revisiting class-incremental learning with pre-trained models"."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from everlearn.learner.base import Setup
from everlearn.learner.closed_form import ClosedFormLearner
from everlearn.methods.registry import register
from everlearn.nn.closed_form.head import Metric, SolvedHead


class NearestMean(SolvedHead):
    def metric(self, counts: Tensor, means: Tensor, scatter: Tensor) -> Metric:
        return Metric(torch.eye(len(scatter), dtype=scatter.dtype), scatter_share=0)

    def score(self, inner: Tensor, norms: Tensor, counts: Tensor, noise: Tensor) -> Tensor:
        """The cosine, but for the image's own length, which all classes share."""
        return inner / norms.sqrt().clamp(min=1e-12)


@register("ncm")
class Ncm(ClosedFormLearner):
    """The nearest class mean, on a frozen encoder. Nothing is trained."""

    class Config(ClosedFormLearner.Config):
        depths: tuple[PositiveInt, ...] | None = ()
        """Blocks or stages, from 1, whose mean joins the encoder's output."""

    Head = NearestMean

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.embedder.unit_length = config.views != ("summary",)  # the paper averages raw features
