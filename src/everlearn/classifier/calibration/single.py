"""The calibration of a closed-form model that has the summary view alone."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from everlearn.classifier.calibration.cosine import (
    Calibrator,
    CosineCalibration,
    held_out_cosines,
    prototypes_of,
)
from everlearn.classifier.calibration.views import SolvedView
from everlearn.nn.closed_form.head import SolvedHead
from everlearn.nn.closed_form.views import HeldOut, ViewHeads
from everlearn.nn.closed_form.weighting import scores_of_means


def fit_single(
    head: SolvedHead, held_out: Sequence[HeldOut], summaries: Tensor
) -> CosineCalibration:
    calibration = CosineCalibration()
    for each in held_out:
        calibration.add_scores(each.scores[:, 0], each.labels, 1 / each.group_size)
        calibration.add_cosines(held_out_cosines(head, each, summaries), 1 / each.group_size)
    return calibration


class SingleScorer(nn.Module):
    """From embeddings to probabilities and familiarity in float32, which every runtime has."""

    def __init__(
        self, heads: ViewHeads, calibration: CosineCalibration, summary_width: int
    ) -> None:
        super().__init__()
        head, self.summary_width = heads.first, summary_width
        self.scale = calibration.scale() or _scale_from_means(heads)
        self.view = SolvedView(head, self.scale)
        prototypes = prototypes_of(head.sums[:, :summary_width], head.counts)
        self.calibrator = Calibrator(1, prototypes, calibration.usual_cosines())

    def logits(self, embeddings: Tensor) -> Tensor:
        return self.view(embeddings)

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        return self.calibrator(self.logits(embeddings), embeddings[:, : self.summary_width])

    def score_held_out(self, held_out: HeldOut, cosines: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and familiarity of held-out images."""
        return self.scale * held_out.scores[:, 0], self.calibrator.familiarity(cosines)


def _scale_from_means(heads: ViewHeads) -> float:
    """With one image a class nothing can be held out, so the taught images must serve."""
    calibration, scores = CosineCalibration(), scores_of_means(heads)[:, 0]
    calibration.add_scores(scores, torch.arange(len(scores)))
    return calibration.scale() or 1.0
