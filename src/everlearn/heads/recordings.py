"""Classes of one image or one recording, which cannot show how far their new images will stray.

The nearest other class stands in: a new image is expected to be about as far away as that is.
If that class is an unrelated thing, so is every foreign image, and `kin_distance` is the limit.
"""

import numpy as np

from everlearn.heads.held_out import HeldOut, class_means
from everlearn.heads.solution import noise_factor, unit_length
from everlearn.heads.sums import Sums

# One minus the cosine between two images, averaged over the views.
_ONE_SCENE, _RELATED, _UNRELATED = 0.075, 0.15, 0.3
_SHARE_OF_THE_WAY = 0.1
_KIN = 0.5
"""The same in the summary alone: two pictures of one kind of thing are seldom further apart."""


def are_recordings(sums: Sums, held_out: HeldOut, weights: np.ndarray) -> np.ndarray:
    """Which classes are one scene, even if their images fell into several groups.

    Their images are alike, and stray only a small share of the way to the next class.
    """
    labels, classes = held_out.labels, len(sums.counts)
    distances, each = weights @ held_out.distances, np.arange(len(labels))
    own = distances[each, labels]
    distances[each, labels] = np.inf
    share_of_the_way = own / np.maximum(distances.min(1), 1e-9)
    is_close = class_means(share_of_the_way, labels, held_out.shares, classes) < _SHARE_OF_THE_WAY
    # All embeddings are equally long, so the length of a mean gives its images' mean cosine.
    cosines = [
        np.einsum("cf,cf->c", part.sums, part.sums) / np.trace(part.products)
        for part in sums.views.values()
    ]
    apart = 1 - np.mean(cosines, axis=0) * sums.counts.sum() / sums.counts**2
    return is_close & (apart < _ONE_SCENE) & (classes > 1)


def expected_distances(sums: Sums, weights: np.ndarray, lone: np.ndarray) -> np.ndarray:
    """The squared distances to expect of new images of the `lone` classes, as (class, view)."""
    labels, each = np.flatnonzero(lone), np.arange(lone.sum())
    own_noise = noise_factor(sums.counts[labels, None])
    if len(lone) == 1:
        return 2 * _RELATED * np.column_stack([s.norms[labels] for s in sums.solutions]) / own_noise
    views = [
        s.norms[labels, None] - 2 * s.means[labels] @ s.means.T + s.norms for s in sums.solutions
    ]
    between = np.maximum(np.stack(views, axis=1), 0)
    between[each, :, labels] = np.inf
    nearest = (weights @ between).argmin(1)
    # The mean of many images is nearer than any one of them.
    to_an_image = 2 / noise_factor(np.where(lone, 1, sums.counts)[nearest])
    # Classes that are nearly one picture show a fixed scene, whose new images stray less.
    cosines = [
        np.sum(unit_length(part.sums[labels]) * unit_length(part.sums[nearest]), axis=1)
        for part in sums.views.values()
    ]
    variety = np.sqrt(np.clip((1 - np.mean(cosines, axis=0)) / _UNRELATED, 0, 1))
    return between[each, :, nearest] * (to_an_image * variety)[:, None] / own_noise


def kin_distance(sums: Sums) -> np.ndarray:
    """`_KIN` as each class's squared distance in the first view, if that is the summary."""
    if "summary" not in sums.views:
        return np.full(len(sums.counts), np.inf)
    products, whitener = sums.views["summary"].products, sums.solutions[0].whitener
    squared_length = np.trace(products) / sums.counts.sum()
    stretch = np.vdot(whitener, whitener) / len(whitener)
    return 2 * _KIN * squared_length * stretch / noise_factor(sums.counts)
