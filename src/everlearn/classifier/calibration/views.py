"""The calibration of several views: their weights, and familiarity from all of them."""

from collections.abc import Sequence
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.classifier.calibration.cosine import (
    Calibrator,
    CosineCalibration,
    cosine_with_best,
    held_out_cosines,
    nearness,
    prototypes_of,
    share_below,
)
from everlearn.nn.closed_form.head import SolvedHead
from everlearn.nn.closed_form.held_out import noise_factor
from everlearn.nn.closed_form.views import HeldOut, ViewHeads
from everlearn.nn.closed_form.weighting import Fusion, balanced, fit_views

_LEVELS = 0.1 * torch.arange(-80, 51, dtype=torch.float64)
_FEW_IMAGES = 4
# Below this share of the oddest taught images' cosine, an image is of another kind altogether.
_FOREIGN, _FOREIGN_BLUR = 0.8, 0.05


class ViewCalibration(nn.Module):
    """An image is typical when its best logit is high, and it is near that class in each view."""

    weights: Tensor
    factors: Tensor
    slopes: Tensor
    offset: Tensor
    histogram: Tensor
    low_cosine: Tensor

    def __init__(self, views: int) -> None:
        super().__init__()
        sizes: dict[str, Any] = {
            "weights": views,
            "factors": (2, views),
            "slopes": views + 1,
            "offset": 1,
        }
        for name, size in (sizes | {"histogram": len(_LEVELS), "low_cosine": 1}).items():
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))

    @classmethod
    def fit(cls, heads: ViewHeads, held_out: Sequence[HeldOut], summaries: Tensor) -> Self:
        fitted = cls(len(heads.widths))
        fitted.weights, fitted.factors = fit_views(heads, held_out)
        cosine_fit = CosineCalibration()
        if held_out:
            fusion = Fusion.of(heads, fitted.factors)
            signs = torch.cat([_signs_of(each, fusion(each.scores)) for each in held_out])
            shares = torch.cat([each.shares for each in held_out])
            fitted._fit_typicality(signs, shares)
            # Balanced, or large classes of like images would set the bar for a small varied one.
            cosine_fit.add_cosines(
                torch.cat([held_out_cosines(heads.first, each, summaries) for each in held_out]),
                balanced(shares, torch.cat([each.labels for each in held_out])),
            )
        fitted.low_cosine = cosine_fit.low_cosine()[None]
        return fitted

    @property
    def blur(self) -> float:
        """Few held-out images say little about how far the odd ones stray."""
        return 0.1 + 1 / (1 + float(self.histogram.sum())) ** 0.5

    def _fit_typicality(self, signs: Tensor, shares: Tensor) -> None:
        """The standardised best logit, less the standardised weighted sum of log distances."""
        weights = shares / shares.sum()
        centred = signs - weights @ signs

        def spread(values: Tensor) -> Tensor:
            # The floor matters for a single class, and for a few images that happen to agree.
            return (weights @ values.square() + 0.1 / shares.sum()).sqrt()

        distance = self.weights / spread(centred[:, 1:])
        distance /= spread(centred[:, 1:] @ distance)
        slopes = torch.cat([1 / spread(centred[:, :1]), -distance])
        self.slopes = slopes / spread(centred @ slopes)
        self.offset = (weights @ signs @ self.slopes)[None]
        self.histogram = shares @ nearness(centred @ self.slopes, _LEVELS)


class ViewScorer(nn.Module):
    """From embeddings to probabilities and familiarity in float32, which every runtime has."""

    slopes: Tensor
    levels: Tensor
    shares: Tensor
    noise: Tensor

    def __init__(self, heads: ViewHeads, calibration: ViewCalibration, summary_width: int) -> None:
        super().__init__()
        self.widths, self.summary_width = list(heads.widths.values()), summary_width
        self.low_cosine = float(calibration.low_cosine)
        self.fusion = Fusion.of(heads, calibration.factors)
        each = zip(heads.widths, *self.fusion, strict=True)
        self.views = nn.ModuleList(SolvedView(heads[view], *affine) for view, *affine in each)
        # A cosine has a usual range in any field, so it decides until images can be held out.
        self.prior_share = 1 / (1 + (float(calibration.histogram.sum()) / _FEW_IMAGES) ** 2)
        shares = (1 - self.prior_share) * F.normalize(calibration.histogram, p=1, dim=0)
        # If nothing could be held out, each class is one burst, and so is worth one image.
        counts = heads.first.counts.clamp(max=None if calibration.histogram.any() else 1, min=1)
        prototypes = prototypes_of(heads.first.sums[:, :summary_width], counts)
        self.prior = Calibrator(1, prototypes, CosineCalibration().usual_cosines())
        self.offset, self.blur = float(calibration.offset), calibration.blur
        self.register_buffer("slopes", calibration.slopes.float())
        self.register_buffer("levels", _LEVELS.float())
        self.register_buffer("shares", shares.float())
        self.register_buffer("noise", noise_factor(heads.first.counts).float())

    def logits(self, embeddings: Tensor) -> Tensor:
        pairs = zip(self.views, embeddings.split(self.widths, 1), strict=True)
        return torch.stack([view(columns) for view, columns in pairs]).sum(0)

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.logits(embeddings)
        best, label = logits.max(1)
        pairs = zip(self.views, embeddings.split(self.widths, 1), strict=True)
        distances = torch.stack(
            [cast(SolvedView, view).distance(columns, label) for view, columns in pairs], 1
        )
        signs = _signs(best, distances / self.noise[label, None])
        cosines = cosine_with_best(
            logits, embeddings[:, : self.summary_width], self.prior.prototypes
        )
        return logits.softmax(1), self._familiarity(signs, cosines)

    def score_held_out(self, held_out: HeldOut, cosines: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and familiarity of held-out images."""
        logits = self.fusion(held_out.scores)
        return logits, self._familiarity(_signs_of(held_out, logits), cosines)

    def _familiarity(self, signs: Tensor, cosines: Tensor) -> Tensor:
        typicality = (signs * self.slopes).sum(1) - self.offset
        ranked = share_below(typicality, self.levels, self.shares, self.blur)
        # Typicality levels off, so by itself it finds a dog no stranger than an odd flower.
        related = ((cosines / self.low_cosine - _FOREIGN) / _FOREIGN_BLUR).sigmoid()
        return related * ranked + self.prior_share * self.prior.familiarity(cosines)


class SolvedView(nn.Module):
    """One head in float32, with each class's score scaled and shifted."""

    weight: Tensor
    bias: Tensor
    means: Tensor
    precision: Tensor

    def __init__(self, head: SolvedHead, scale: Tensor | float, shift: Tensor | float = 0) -> None:
        super().__init__()
        self.head, solved = head, head.solve()
        weight, bias = head.solution()
        self.register_buffer("weight", (scale * weight.T).T.contiguous().float())
        self.register_buffer("bias", (scale * bias + shift).float())
        self.register_buffer("means", solved.means.float())
        self.register_buffer("precision", solved.inverse.float())

    def forward(self, embeddings: Tensor) -> Tensor:
        return F.linear(self.head.features(embeddings), self.weight, self.bias)

    def distance(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        residuals = self.head.features(embeddings) - self.means[labels]
        return (residuals @ self.precision * residuals).sum(1)


def _signs_of(held_out: HeldOut, logits: Tensor) -> Tensor:
    best, label = logits.max(1)
    return _signs(best, held_out.distances[torch.arange(len(label)), :, label])


def _signs(best: Tensor, distances: Tensor) -> Tensor:
    """What typicality is made from."""
    # The metric makes a usual squared distance some hundreds, so 1 only keeps 0 finite.
    return torch.cat([best[:, None], (distances.relu() + 1).log()], 1)
