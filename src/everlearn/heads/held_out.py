"""What the heads would say of some of their images, had these not been taught.

Take a fold of images x with weights w out of a class with mean μ, so that it has n′ left. With
the residuals r = x − μ,

    μ′ = μ − Σ w r / n′        S′ = S − Σ w r rᵀ − (Σ w r)(Σ w r)ᵀ / n′

So the metric becomes M′ = M − Bᵀ R B, where the rows of B are the residuals and μ, and R is small.
Woodbury's identity then gives all that is needed without solving again. With G = B M⁻¹ Bᵀ,

    B M′⁻¹ = (I − G R)⁻¹ B M⁻¹        M′⁻¹ = M⁻¹ + M⁻¹ Bᵀ R B M′⁻¹

Only the shrinkage stays as it was.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from everlearn.heads.solution import Solution
from everlearn.heads.sums import Sums, batches

_ROWS_AT_ONCE = 128
_LARGEST_UPDATE = 768
"""For a larger fold it is quicker to solve again."""


class Compared(NamedTuple):
    """How images compare with the classes. Both parts are (image, view, class)."""

    scores: np.ndarray
    """Centred over the classes."""
    distances: np.ndarray
    """Squared Mahalanobis distances."""


class HeldOut(NamedTuple):
    """What a model says of some of its images, had it not been taught them."""

    logits: np.ndarray
    distances: np.ndarray
    labels: np.ndarray
    shares: np.ndarray
    """A group of near-duplicates is worth one image."""
    is_new: np.ndarray
    """False for a frame whose near-duplicates stayed in the model."""


def class_means(
    values: np.ndarray, labels: np.ndarray, shares: np.ndarray, classes: int
) -> np.ndarray:
    """NaN for a class that has no value."""
    totals = np.bincount(labels, shares, classes)
    return np.bincount(labels, shares * values, classes) / np.where(totals, totals, np.nan)


def compare(sums: Sums, embeddings: np.ndarray) -> Compared:
    pairs = zip(sums.solutions, sums.split(embeddings), strict=True)
    return _stacked([solution.compare(columns) for solution, columns in pairs])


def held_out(
    sums: Sums, embeddings: np.ndarray, labels: np.ndarray, folds: np.ndarray, weights: np.ndarray
) -> Iterator[tuple[np.ndarray, Compared]]:
    """Rows, and how they compare once their fold is left out. A fold lies within one class.

    The fold -1 is not scored, and neither is a fold that is its whole class.
    """
    rows = np.flatnonzero(folds >= 0)
    rows = rows[np.argsort(folds[rows], kind="stable")]
    _, fold, sizes = np.unique(folds[rows], return_inverse=True, return_counts=True)
    leaves_some = sums.counts[labels[rows]] - np.bincount(fold, weights[rows])[fold] > 1e-9
    for size in np.unique(sizes):
        alike = rows[leaves_some & (sizes[fold] == size)].reshape(-1, size)
        for batch in batches(alike, max(1, _ROWS_AT_ONCE // size)):
            if size > _LARGEST_UPDATE:
                rest = sums.plus(embeddings[batch[0]], labels[batch[0]], -weights[batch[0]])
                for part in batches(batch[0], _ROWS_AT_ONCE):
                    yield part, compare(rest, embeddings[part])
                continue
            pairs = zip(sums.solutions, sums.split(embeddings[batch.ravel()]), strict=True)
            views = [_leave_out(*pair, labels[batch[:, 0]], weights[batch]) for pair in pairs]
            yield batch.ravel(), _stacked(views)


def _leave_out(
    solution: Solution, columns: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For folds of one size, each with one label. `weights` are (fold, member)."""
    (folds, size), metric = weights.shape, solution.metric
    each, members = np.arange(folds), np.arange(size)
    own = solution.means[labels, None]
    basis = np.concatenate([solution.whiten(columns).reshape(folds, size, -1) - own, own], axis=1)
    gram = basis @ basis.swapaxes(1, 2)
    with_means = (np.concatenate(basis) @ solution.means.T).reshape(folds, size + 1, -1)

    # μ, μ′ and R, in terms of the basis.
    left = solution.counts[labels] - weights.sum(1)
    old_mean = np.tile(np.eye(size + 1)[-1], (folds, 1))
    new_mean = np.column_stack([-weights / left[:, None], np.ones(folds)])
    removed = metric.means_share * (_outer(old_mean) - _outer(new_mean))
    removed[:, :size, :size] += metric.scatter_share * _outer(weights) / left[:, None, None]
    removed[:, members, members] += metric.scatter_share * weights

    woodbury = np.linalg.inv(np.eye(size + 1) - gram @ removed)
    new_gram, new_with_means = woodbury @ gram, woodbury @ with_means
    norms = solution.norms + (with_means * (removed @ new_with_means)).sum(1)
    # An image is its residual plus the mean.
    images = new_gram[:, :size] + new_gram[:, size:]
    lengths = images[:, members, members] + images[:, :, size]
    inner = new_with_means[:, :size] + new_with_means[:, size:]

    counts = np.tile(solution.counts, (folds, 1))
    inner[each, :, labels] = (images * new_mean[:, None]).sum(2)
    norms[each, labels] = (new_gram * _outer(new_mean)).sum((1, 2))
    counts[each, labels] = left
    scores, distances = solution.scores_and_distances(
        lengths[..., None], inner, norms[:, None], counts[:, None]
    )
    return np.concatenate(scores), np.concatenate(distances)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None]


def _stacked(views: list[tuple[np.ndarray, np.ndarray]]) -> Compared:
    return Compared(*(np.stack(parts, axis=1) for parts in zip(*views, strict=True)))
