"""One view's head, solved from its sums.

With the metric M = L Lᵀ, whitening by L⁻¹ turns ⟨x, μ⟩ = xᵀ M⁻¹ μ into a plain inner product,
and the Mahalanobis distance into a plain distance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from everlearn.heads.methods import Method, Metric, Moments

_SMALL_MATRIX = 48


@dataclass(frozen=True, eq=False)
class Solution:
    method: Method
    metric: Metric
    projection: np.ndarray
    whitener: np.ndarray
    """L⁻ᵀ, to multiply rows by."""
    counts: np.ndarray
    means: np.ndarray
    """Whitened."""
    noise: float
    """An image's mean squared distance from its class: tr(M⁻¹ S) / degrees of freedom."""

    @classmethod
    def of(
        cls,
        method: Method,
        view: str,
        counts: np.ndarray,
        sums: np.ndarray,
        products: np.ndarray,
        projection: np.ndarray,
    ) -> Self:
        means, size = sums / counts[:, None], len(products)
        # S = Σ w x xᵀ − Σ n μ μᵀ
        scatter_trace = max(0.0, float(np.trace(products) - np.vdot(sums, means)))
        metric = method.metric(Moments(view, len(projection), counts, means, scatter_trace))
        matrix = metric.scatter_share * products
        matrix += (means.T * (metric.means_share - metric.scatter_share * counts)) @ means
        matrix[np.diag_indices(size)] += max(metric.ridge, 1e-30)
        whitener = _inverse_cholesky(matrix).T
        means = means @ whitener

        freedom = float(counts.sum()) - len(counts)
        if freedom <= 0:
            noise = float(size)
        elif metric.scatter_share:  # tr(M⁻¹ M) is the size, so the scatter has what the rest lacks
            rest = metric.means_share * _squared(means) + metric.ridge * _squared(whitener)
            noise = (size - rest) / metric.scatter_share / freedom
        else:
            noise = scatter_trace / metric.ridge / freedom
        return cls(method, metric, projection, whitener, counts, means, noise)

    @cached_property
    def norms(self) -> np.ndarray:
        """⟨μ, μ⟩"""
        return np.einsum("cf,cf->c", self.means, self.means)

    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        """The weight (feature, class) and the bias that give the centred scores from features."""
        zeros = np.zeros_like(self.norms)
        bias = self.method.score(zeros, self.norms, self.counts, self.noise)
        slope = self.method.score(zeros + 1, self.norms, self.counts, self.noise) - bias
        weight = self.whitener @ self.means.T * slope
        return weight - weight.mean(1, keepdims=True), bias - bias.mean()

    def whiten(self, columns: np.ndarray) -> np.ndarray:
        features = features_of(columns, self.projection)
        if len(features) == 1:  # BLAS's threads would go on spinning, and slow the next frame down
            return np.einsum("if,fw->iw", features, self.whitener)
        return features @ self.whitener

    def compare(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each image's score and squared distance for every class."""
        points = self.whiten(columns)
        lengths = np.square(points).sum(1, keepdims=True)
        return self.scores_and_distances(lengths, points @ self.means.T, self.norms, self.counts)

    def scores_and_distances(
        self, lengths: np.ndarray, inner: np.ndarray, norms: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """From ⟨x, x⟩, ⟨x, μ⟩ and ⟨μ, μ⟩. The scores are centred over the classes."""
        scores = self.method.score(inner, norms, counts, self.noise)
        distances = (lengths - 2 * inner + norms) / noise_factor(counts)
        return scores - scores.mean(-1, keepdims=True), np.maximum(distances, 0)


def noise_factor(counts: np.ndarray) -> np.ndarray:
    """A mean of few images is itself noisy, which lengthens squared distances to it this much."""
    return 1 + 1 / counts


def features_of(columns: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """A new array: the embedding x, and then any random features relu(x P), as long as x."""
    features = columns.astype(np.float64)
    if not projection.size:
        return features
    random = unit_length(np.maximum(features @ projection, 0))
    return np.hstack([features, random * np.linalg.norm(features, axis=1, keepdims=True)])


def unit_length(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def _squared(matrix: np.ndarray) -> float:
    return float(np.einsum("ij,ij->", matrix, matrix))


def _inverse_cholesky(matrix: np.ndarray) -> np.ndarray:
    """Overwrite L Lᵀ with L⁻¹, by halves. NumPy's own inverse takes no notice of a triangle."""
    if len(matrix) <= _SMALL_MATRIX:
        matrix[:] = np.linalg.inv(np.linalg.cholesky(matrix))
        return matrix
    half = len(matrix) // 2
    first = _inverse_cholesky(matrix[:half, :half])
    below = matrix[half:, :half] @ first.T
    matrix[half:, half:] -= below @ below.T
    second = _inverse_cholesky(matrix[half:, half:])
    matrix[half:, :half] = -second @ (below @ first)
    matrix[:half, half:] = 0
    return matrix
