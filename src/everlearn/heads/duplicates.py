"""Near-duplicates, such as a burst of photos or a video's frames.

A group of them weighs as much as a few images, or it would crowd out the rest of its class. It is
also held out as a whole, or each of its images would be recognised by its twins.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from everlearn.heads.grouping import chains
from everlearn.heads.solution import unit_length
from everlearn.heads.sums import split_views

HELD_OUT = 500
"""How many groups are enough to calibrate a model."""

_ALMOST_IDENTICAL = 0.02
_SHARE_OF_USUAL = 0.3
_GROUP_WEIGHT, _CLASS_WEIGHT = 4, 32
_LARGEST_WHOLE, _FRAMES = 256, 16
_MOST_ROWS, _MOST_SCORES = 4000, 500_000
_COLUMNS_ENOUGH, _GROUPS_ENOUGH, _BLOCK = 700, 128, 512


def near_duplicates(
    embeddings: np.ndarray, ranks: np.ndarray, views: Mapping[str, int]
) -> np.ndarray:
    """A group number for each image of one class, counted from 0 in the order of the ranks.

    A distance is one minus the cosine, averaged over the views. Images are near-duplicates if they
    are joined by a chain of steps that are short beside the class's usual distance. That is the
    median between its images, once those that are almost identical count as one.
    """
    if not len(embeddings):
        return np.zeros(0, np.int64)
    order = np.argsort(ranks, kind="stable")
    step = max(1, embeddings.shape[1] // _COLUMNS_ENOUGH)
    parts = [columns[order, ::step] for columns in split_views(embeddings, views)]
    points = np.hstack([unit_length(part.astype(np.float32)) for part in parts])
    points /= np.sqrt(2 * len(views))

    firsts = _chains_in_blocks(points, _ALMOST_IDENTICAL)
    distinct = points[np.unique(firsts)[:_GROUPS_ENOUGH]]
    if len(distinct) > 1:
        usual = np.median(_distances(distinct)[np.triu_indices(len(distinct), 1)])
        firsts = _chains_in_blocks(points, _SHARE_OF_USUAL * float(usual))
    groups = np.empty(len(order), np.int64)
    groups[order] = np.unique(firsts, return_inverse=True)[1]
    return groups


def weights_of(groups: np.ndarray) -> np.ndarray:
    """The weight of each image of one class.

    A group weighs at most 4 images, or its share of 32 in a class that has little else. Weights
    are powers of two, so that counts are exact and a new frame seldom changes the others' weights.
    """
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    most = max(_GROUP_WEIGHT, _CLASS_WEIGHT / max(len(sizes), 1))
    return 0.5 ** np.ceil(np.log2(np.maximum(sizes / most, 1)))[group]


def choose_held_out(labels: np.ndarray, groups: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The rows to calibrate on: whole groups, and a few frames of each long recording.

    The classes take turns, each with its groups in the order of their ranks.
    """
    if not len(labels):
        return np.zeros(0, np.int64)
    order = np.lexsort((labels, ranks))
    group = numbered(labels, groups)[order]
    _, firsts, sizes = np.unique(group, return_index=True, return_counts=True)
    by_rank = np.argsort(firsts)
    turns = _occurrence(labels[order[firsts[by_rank]]])
    chosen = by_rank[np.argsort(turns, kind="stable")][:HELD_OUT]
    taken = np.zeros_like(sizes)
    wanted = np.where(sizes[chosen] > _LARGEST_WHOLE, _FRAMES, sizes[chosen])
    most_rows = np.clip(_MOST_SCORES // (int(labels.max()) + 1), HELD_OUT, _MOST_ROWS)
    taken[chosen] = np.where(np.cumsum(wanted) <= most_rows, wanted, 0)
    return order[_occurrence(group) < taken[group]]


def is_whole(sizes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Whether `choose_held_out` took all of a group, given the rows and the weight that it took."""
    return totals >= np.minimum(sizes, _GROUP_WEIGHT / 2)


def numbered(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Group numbers from 0 that no two classes share."""
    own = np.unique(groups, return_inverse=True)[1]
    return np.unique(labels.astype(np.int64) * len(own) + own, return_inverse=True)[1]


def _occurrence(values: np.ndarray) -> np.ndarray:
    """How often each value has come before."""
    order = np.argsort(values, kind="stable")
    counted = np.empty_like(order)
    counted[order] = np.arange(len(order)) - np.searchsorted(values[order], values[order])
    return counted


def _chains_in_blocks(points: np.ndarray, near: float) -> np.ndarray:
    """`chains`, for more points than can all be compared."""
    firsts = np.arange(len(points))
    for block in _blocks(np.arange(len(points)), points):
        firsts[block] = block[chains(_distances(points[block]) < near)]
    if len(points) > _BLOCK:  # join the pieces of a recording that the blocks have cut up
        pieces = np.flatnonzero(np.bincount(firsts) > 1)
        if len(pieces) > 1:
            renamed = np.arange(len(points))
            renamed[pieces] = pieces[_chains_in_blocks(points[pieces], near)]
            firsts = renamed[firsts]
    return firsts


def _blocks(rows: np.ndarray, points: np.ndarray) -> Iterator[np.ndarray]:
    """Halve a large class across its longest direction, so that the work grows with its size."""
    if len(rows) <= _BLOCK:
        yield np.sort(rows)
        return
    centred = points[rows] - points[rows].mean(0)
    direction = centred[np.square(centred).sum(1).argmax()]
    for _ in range(3):
        direction = unit_length(centred @ direction @ centred)
    halves = np.array_split(rows[np.argsort(centred @ direction, kind="stable")], 2)
    del centred
    for half in halves:
        yield from _blocks(half, points)


def _distances(points: np.ndarray) -> np.ndarray:
    inner = points @ points.T
    return inner.diagonal()[:, None] + inner.diagonal() - 2 * inner
