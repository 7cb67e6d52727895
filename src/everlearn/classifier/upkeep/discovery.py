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
from everlearn.heads.solution import unit_length
from everlearn.heads.sums import batches

MOST_IMAGES = 20_000

_NEIGHBOURS, _MOST_NEIGHBOURS = 15, 40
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
    if model.classes:
        points = model.scorer.whitened(embeddings)
    else:
        views = model.summed.sums.split(embeddings.astype(np.float32))
        points = unit_length(np.hstack([unit_length(view - view.mean(0)) for view in views]))
    labels, groups = _communities(points), []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        own = familiarity[rows]
        # A small group proves less, and a single image nothing beyond its own familiarity.
        is_new = np.median(own) <= _UNFAMILIAR_GROUP * (1 - len(rows) ** -0.5)
        rows = rows[own < (_FAMILIAR_IMAGE if is_new else UNKNOWN_THRESHOLD)]
        typical = np.argsort(-points[rows] @ points[rows].sum(0), kind="stable")
        groups.append(rows[typical].tolist())
    return sorted(filter(None, groups), key=len, reverse=True)


def _communities(points: np.ndarray) -> np.ndarray:
    """Louvain communities of the nearest-neighbour graph, which finds their number itself."""
    import networkx

    count, graph = len(points), networkx.Graph()
    labels = np.arange(count)
    k = min(max(_NEIGHBOURS, count // 20), _MOST_NEIGHBOURS, count // 3)
    for rows in batches(np.arange(count), 1024):
        cosines = points[rows] @ points.T
        cosines[np.arange(len(rows)), rows] = -1
        for row, own, nearest in zip(rows, cosines, np.argpartition(-cosines, k, 1), strict=True):
            edges = ((int(row), int(other), float(own[other])) for other in nearest[:k])
            graph.add_weighted_edges_from(edge for edge in edges if edge[2] > 0)
    if graph.edges:
        for members in networkx.community.louvain_communities(graph, seed=0):
            labels[list(members)] = min(members)
    return labels
