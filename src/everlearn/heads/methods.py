"""The closed-form methods: their settings, and how each compares an image with a class.

A method is a metric M, made from the class means μ and the scatter S within the classes, and a
score, made from the inner product ⟨x, μ⟩ = xᵀ M⁻¹ μ.
"""

from typing import Any, ClassVar, Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field, PositiveInt, field_validator

from everlearn.core.settings import Settings

View = Literal["summary", "texture", "peaks", "layout", "edges"]
VIEWS: tuple[View, ...] = get_args(View)


class Metric(NamedTuple):
    """M = `scatter_share` S + `means_share` Σ μ μᵀ + `ridge` I."""

    scatter_share: float
    means_share: float
    ridge: float


class Moments(NamedTuple):
    """What a metric is chosen from."""

    view: str
    width: int
    """The embedding's own, without random features."""
    counts: np.ndarray
    means: np.ndarray
    scatter_trace: float


class Method(Settings):
    name: ClassVar[str]

    input_size: int | None = Field(None, ge=8, le=1024)
    """Side of the square that the encoder reads. Unset: the size that it was trained at."""
    depths: tuple[PositiveInt, ...] | None = None
    """Blocks or stages, from 1, whose mean joins the encoder's output. Unset: by its kind."""
    views: tuple[View, ...] = Field(("summary",), min_length=1)
    """Which of summary, texture, peaks, layout and edges get a head; or all."""

    @field_validator("depths", "views", mode="before")
    @classmethod
    def _listed(cls, values: Any) -> Any:
        if values in ("all", ["all"]):
            return VIEWS
        if isinstance(values, str):
            return [value.strip() for value in values.split(",")]
        return [values] if isinstance(values, int) else values

    @field_validator("views")
    @classmethod
    def _in_order(cls, views: tuple[View, ...]) -> tuple[View, ...]:
        return tuple(view for view in VIEWS if view in views)

    def random_features(self, view: str) -> int:
        return 0

    def metric(self, moments: Moments) -> Metric:
        raise NotImplementedError

    def score(
        self, inner: np.ndarray, norms: np.ndarray, counts: np.ndarray, noise: float
    ) -> np.ndarray:
        """Scores from ⟨x, μ⟩ and ⟨μ, μ⟩, with the classes last. It must be linear in the first.

        `noise` is an image's mean squared distance from its class.
        """
        raise NotImplementedError


class Slda(Method):
    """Streaming linear discriminant analysis, by Hayes and Kanan.

    M = (1 − s) S / f + s σ² I, for f degrees of freedom, a shrinkage s and the mean variance σ².
    """

    name: ClassVar[str] = "slda"

    shrinkage: float | None = Field(None, ge=1e-6, le=1)
    """Pull of the covariance toward a sphere. Unset: strong with few images, then weaker."""
    correct_rare: bool = True
    """Take away the handicap that a noisy mean gives a class with few images."""

    def metric(self, moments: Moments) -> Metric:
        width, freedom = moments.width, float(moments.counts.sum()) - len(moments.counts)
        # One imagined deviation keeps the variance positive when there are no real ones.
        imagined = 0.5 * float(np.square(moments.means).sum(1).mean())
        variance = (moments.scatter_trace + imagined) / (freedom + 1) / width
        if freedom <= 0:
            return Metric(0, 0, variance)
        shrinkage = width / (width + freedom)
        if moments.view != "summary":  # on validation images, the other views did better with less
            shrinkage **= 2
        shrinkage = self.shrinkage or shrinkage
        return Metric((1 - shrinkage) / max(freedom, 1), 0, shrinkage * variance)

    def score(
        self, inner: np.ndarray, norms: np.ndarray, counts: np.ndarray, noise: float
    ) -> np.ndarray:
        if self.correct_rare:
            norms = norms - noise / counts  # what a mean of so few images is off by, on average
        return inner - 0.5 * norms


class Ridge(Method):
    """McDonnell et al., "RanPAC: random projections and pre-trained models for continual learning".

    M is the features' second moment, had every class been equally common, plus the penalty.
    """

    name: ClassVar[str] = "ridge"

    features: int = Field(2048, ge=1, le=10_000)
    """Random features added to the embedding. The state grows with their square."""
    penalty: float | None = Field(None, ge=1e-6, le=1e6)
    """Ridge penalty, in mean squares of a feature. Unset: embedding width / images seen."""

    def random_features(self, view: str) -> int:
        # The state grows with the square of the features, so only one view gets random ones.
        return self.features if view == "summary" else 0

    def metric(self, moments: Moments) -> Metric:
        images, (classes, features) = float(moments.counts.sum()), moments.means.shape
        trace = moments.scatter_trace / images + float(np.square(moments.means).sum()) / classes
        penalty = self.penalty or moments.width / images
        return Metric(1 / images, 1 / classes, penalty * trace / features)

    def score(
        self, inner: np.ndarray, norms: np.ndarray, counts: np.ndarray, noise: float
    ) -> np.ndarray:
        return inner / counts.shape[-1]


class Ncm(Method):
    """SimpleCIL: Zhou et al., "Revisiting class-incremental learning with pre-trained models"."""

    name: ClassVar[str] = "ncm"

    depths: tuple[PositiveInt, ...] | None = ()
    """Blocks or stages, from 1, whose mean joins the encoder's output."""

    def metric(self, moments: Moments) -> Metric:
        return Metric(0, 0, 1)

    def score(
        self, inner: np.ndarray, norms: np.ndarray, counts: np.ndarray, noise: float
    ) -> np.ndarray:
        """The cosine, but for the image's own length, which all classes share."""
        return inner / np.sqrt(np.maximum(norms, 1e-24))


METHODS: dict[str, type[Method]] = {method.name: method for method in (Slda, Ridge, Ncm)}
