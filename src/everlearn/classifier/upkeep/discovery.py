"""New classes in an inbox: images that are like each other, and unlike the taught ones."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from everlearn.classifier.closed_form import ClosedFormModel
from everlearn.classifier.errors import NothingRead
from everlearn.classifier.inbox import file_into
from everlearn.classifier.predicting import UNKNOWN_THRESHOLD
from everlearn.classifier.reading import Reader
from everlearn.classifier.results import Group
from everlearn.core.errors import InputError
from everlearn.data.items import Item
from everlearn.heads.choosing import compare
from everlearn.heads.grouping import chains, communities, join_alike
from everlearn.heads.solution import unit_length

MOST_IMAGES = 20_000

_MOST_TO_REVIEW = 5000
# Images of taught classes spread evenly over familiarities from 0 to 1, so a group of them has a
# median near 0.5. A whole group is far stronger evidence than one image.
_UNFAMILIAR_GROUP = 0.25
_FAMILIAR_IMAGE = 0.6


def discover(
    model: ClosedFormModel, items: Sequence[Item], unknown_only: bool, out: Path | None
) -> list[Group]:
    if len(items) > MOST_IMAGES:
        raise InputError(f"discover takes up to {MOST_IMAGES:,} images, not {len(items):,}.")
    readable, embeddings = model.embedder.of_items(list(items), model.spec.framing, Reader())
    if items and not readable:
        raise NothingRead
    groups = find_groups(model, embeddings, unknown_only)
    if out is not None:
        free = (path for n in itertools.count(1) if not (path := out / f"group-{n:02}").exists())
        for group, folder in zip(groups, free, strict=False):
            for row in group:
                file_into(folder, readable[row], white=model.spec.data.white_level)
    return [Group([readable[row].name for row in group]) for group in groups]


def find_groups(
    model: ClosedFormModel, embeddings: np.ndarray, unknown_only: bool
) -> list[list[int]]:
    """Rows of `embeddings`: the largest group first, and in each the most typical image first."""
    if not len(embeddings):
        return []
    familiarity = np.zeros(len(embeddings))
    if unknown_only and model.classes:
        familiarity = model.scorer(embeddings)[1]
    points = _points(model, embeddings)
    labels, groups = communities(points), []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        own = familiarity[rows]
        # A small group proves less, and a single image nothing beyond its own familiarity.
        is_new = np.median(own) <= _UNFAMILIAR_GROUP * (1 - len(rows) ** -0.5)
        rows = rows[own < (_FAMILIAR_IMAGE if is_new else UNKNOWN_THRESHOLD)]
        groups.append(_typical_first(rows, points))
    return sorted(filter(None, groups), key=len, reverse=True)


def look_alikes(model: ClosedFormModel, embeddings: np.ndarray, join: bool) -> list[list[int]]:
    """Every row in a group, whatever the model guesses. Copies of one photo stay together."""
    if len(embeddings) > _MOST_TO_REVIEW:
        raise InputError(f"group takes up to {_MOST_TO_REVIEW:,} images, not {len(embeddings):,}.")
    if not len(embeddings):
        return []
    sums = model.summed.sums
    near = compare(embeddings, embeddings[:0], sums.widths, model.view_weights)[1]
    distinct, copy_of = np.unique(chains(near), return_inverse=True)
    points = _points(model, embeddings[distinct])
    labels = communities(points)
    if model.classes and join:
        centred = sums.split(model.scorer.unit_vectors(embeddings[distinct]))[0]
        labels = join_alike(labels, centred, sums.split(embeddings[distinct])[0])
    groups = (np.flatnonzero(labels[copy_of] == label) for label in np.unique(labels))
    return sorted((_typical_first(rows, points[copy_of]) for rows in groups), key=len, reverse=True)


def _points(model: ClosedFormModel, embeddings: np.ndarray) -> np.ndarray:
    if model.classes:
        return model.scorer.whitened(embeddings)
    views = model.summed.sums.split(embeddings.astype(np.float32))
    return unit_length(np.hstack([unit_length(view - view.mean(0)) for view in views]))


def _typical_first(rows: np.ndarray, points: np.ndarray) -> list[int]:
    return rows[np.argsort(-points[rows] @ points[rows].sum(0), kind="stable")].tolist()
