"""Which images to label next: uncertainty herding (Bae, Oliveira and Sutherland, ICLR 2025).

Labelled images L cover an image x to the degree c(x) = max k(x, l) over l in L, for a kernel k.
Each pick is the image that most raises Σ u(x) c(x), where u is the model's doubt about x. Without
a model u is 1, which picks typical images. An image far from all labelled ones has the most to
gain, so new classes are found too.
"""

from collections.abc import Mapping

import numpy as np

from everlearn.heads.solution import unit_length
from everlearn.heads.sums import split_views

_UNFAMILIAR = 0.1
_LEAST_DOUBT = 0.01
# Copies of a photo lie within this distance, and shifted ones within this share of a large one.
_COPY, _SHARE_OF_LARGE = 0.007, 0.1


def doubt_of(probabilities: np.ndarray, familiarity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How close each call is, and how unfamiliar the image, both from 0 to 1."""
    ranked = np.sort(np.pad(probabilities, ((0, 0), (1, 0))), axis=1)
    return 1 - (ranked[:, -1] - ranked[:, -2]), np.clip(1 - familiarity / _UNFAMILIAR, 0, 1)


def choose(
    pile: np.ndarray,
    labelled: np.ndarray,
    doubt: np.ndarray,
    widths: Mapping[str, int],
    view_weights: Mapping[str, float],
    count: int,
) -> list[int]:
    """Rows of `pile`, best first. None is a near-duplicate of another, or of a labelled image."""
    if not len(pile):
        return []
    cosines, near = compare(pile, labelled, widths, view_weights)
    kernel, size = np.exp(cosines - 1), len(pile)
    coverage = kernel[:, size:].max(1, initial=0)
    kernel, doubt = kernel[:, :size], np.maximum(doubt, _LEAST_DOUBT).astype(np.float32)
    is_open = ~near[:, size:].any(1)
    gains = doubt @ np.maximum(kernel - coverage[:, None], 0)
    chosen: list[int] = []
    while len(chosen) < count and is_open.any():
        best = int(np.where(is_open, gains, -np.inf).argmax())
        chosen.append(best)
        is_open &= ~near[best, :size]
        # Only the images that the pick covers better change what the others would gain.
        rows = np.flatnonzero(kernel[:, best] > coverage)
        before, after = coverage[rows, None], kernel[rows, best, None]
        gains -= doubt[rows] @ (np.clip(kernel[rows], before, after) - before)
        coverage[rows] = after[:, 0]
    return chosen


def compare(
    pile: np.ndarray,
    others: np.ndarray,
    widths: Mapping[str, int],
    view_weights: Mapping[str, float],
) -> tuple[np.ndarray, np.ndarray]:
    """Each image of the pile against the pile and then the others.

    Returns their cosines about the pile's mean, and whether they are near-duplicates.
    """
    size, both = len(pile), np.concatenate([pile, others], dtype=np.float32)
    cosines, distances = np.zeros((2, size, len(both)), np.float32)
    for view, columns in zip(widths, split_views(both, widths), strict=True):
        centred = unit_length(columns)
        centred -= centred[:size].mean(0)
        inner, squares = centred[:size] @ centred.T, np.square(centred).sum(1)
        distances += (squares[:size, None] + squares - 2 * inner) / (2 * len(widths))
        lengths = np.sqrt(np.maximum(squares, 1e-12))
        cosines += inner * (view_weights[view] / lengths[:size, None]) / lengths
    large = float(np.quantile(distances[:: 1 + size // 100], 0.99))
    return cosines, distances < max(_COPY, _SHARE_OF_LARGE * large)
