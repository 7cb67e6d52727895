"""Made-up embeddings, and models taught from them as the classifier teaches its own."""

import zlib
from typing import NamedTuple

import numpy as np

from everlearn.heads.calibration import Calibration
from everlearn.heads.duplicates import choose_held_out, near_duplicates, weights_of
from everlearn.heads.methods import Ncm, Ridge, Slda
from everlearn.heads.scorer import Scorer
from everlearn.heads.solution import unit_length
from everlearn.heads.sums import Sums, split_views

VIEWS = {"summary": 60, "layout": 40}
METHODS = [Slda(), Ridge(features=30), Ncm()]


def around(centres, count, spread, seed):
    """`count` embeddings about each centre, and their labels."""
    labels = np.repeat(np.arange(len(centres)), count)
    noise = np.random.default_rng(seed).normal(size=(len(labels), centres.shape[1]))
    views = split_views(centres[labels] + spread * noise / np.sqrt(50), VIEWS)
    return np.hstack([unit_length(view) for view in views]).astype(np.float16), labels


def things(count, seed=0):
    """Unrelated embeddings."""
    return around(np.zeros((count, sum(VIEWS.values()))), 1, 1, seed)[0].astype(float)


def sums_of(embeddings, labels, weights=None, method=METHODS[0], views=VIEWS):
    weights = np.ones(len(labels)) if weights is None else weights
    empty = Sums.empty(method, views, seed=0).with_classes([None] * (max(labels) + 1))
    return empty.plus(embeddings, labels, weights)


class Taught(NamedTuple):
    scorer: Scorer
    groups: np.ndarray
    weights: np.ndarray


def teach(embeddings, labels, method=METHODS[0], views=VIEWS):
    ranks = np.array([zlib.crc32(row.tobytes()) for row in embeddings])
    groups, weights = np.zeros(len(labels), int), np.ones(len(labels))
    for label in np.unique(labels):
        own = labels == label
        groups[own] = near_duplicates(embeddings[own], ranks[own], views)
        weights[own] = weights_of(groups[own])
    sums = sums_of(embeddings, labels, weights, method, views)
    rows = choose_held_out(labels, groups, ranks)
    fitted = Calibration.fit(sums, embeddings[rows], labels[rows], groups[rows], weights[rows])
    return Taught(Scorer(sums, fitted), groups, weights)
