"""New classes in an inbox: images that are like each other, and unlike the taught ones."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.classifier.inbox import file_into
from everlearn.classifier.models.closed_form import ClosedFormModel
from everlearn.classifier.predicting import UNKNOWN_THRESHOLD, NothingRead
from everlearn.classifier.reading import Reader
from everlearn.classifier.results import Group
from everlearn.core.errors import InputError
from everlearn.data.sources import Item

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
    batches = [
        (rows, model.encoding(pixels))
        for rows, pixels in Reader().batches(items, model.spec.framing, "Encoding")
    ]
    if not batches:
        if items:
            raise NothingRead
        return []
    readable = [items[row] for rows, _ in batches for row in rows]
    groups = find_groups(model, torch.cat([each for _, each in batches]), unknown_only)
    if out is not None:
        free = (path for n in itertools.count(1) if not (path := out / f"group-{n:02}").exists())
        for group, folder in zip(groups, free, strict=False):
            for row in group:
                file_into(folder, readable[row], white=model.spec.data.white_level)
    return [Group([readable[row].name for row in group]) for group in groups]


def find_groups(model: ClosedFormModel, embeddings: Tensor, unknown_only: bool) -> list[list[int]]:
    """Rows of `embeddings`: the largest group first, and in each the most typical image first."""
    familiarity = torch.zeros(len(embeddings))
    if unknown_only and model.index.classes:
        familiarity = model.scorer(embeddings)[1]
    points = _whitened(model, embeddings)
    labels, groups = _communities(points), []
    for label in labels.unique():
        rows = (labels == label).nonzero()[:, 0]
        own = familiarity[rows]
        # A small group proves less, and a single image nothing beyond its own familiarity.
        is_new = own.median() <= _UNFAMILIAR_GROUP * (1 - len(rows) ** -0.5)
        rows = rows[own < (_FAMILIAR_IMAGE if is_new else UNKNOWN_THRESHOLD)]
        typical = (points[rows] @ points[rows].sum(0)).argsort(descending=True, stable=True)
        groups.append(rows[typical].tolist())
    return sorted(filter(None, groups), key=len, reverse=True)


def _whitened(model: ClosedFormModel, embeddings: Tensor) -> Tensor:
    """What varies within the taught classes, such as lighting, should not split a new one."""
    parts = []
    weights = model.view_weights.values()
    for (head, columns), weight in zip(model.heads.split(embeddings), weights, strict=True):
        features = head.features(columns)
        features = features - features.mean(0)
        if model.index.classes:
            features = features @ torch.linalg.cholesky(head.solve().inverse).float()
        parts.append(F.normalize(features, dim=1) * weight**0.5)
    return torch.cat(parts, 1)


def _communities(points: Tensor) -> Tensor:
    """Louvain communities of the nearest-neighbour graph, which finds their number itself."""
    import networkx

    count, graph = len(points), networkx.Graph()
    labels = torch.arange(count)
    k = min(max(_NEIGHBOURS, count // 20), _MOST_NEIGHBOURS, count // 3)
    for rows in labels.split(1024):
        cosines, nearest = (points[rows] @ points.T).scatter(1, rows[:, None], -1).topk(k)
        columns = (rows[:, None].expand_as(nearest), nearest, cosines)
        edges = zip(*(each[cosines > 0].tolist() for each in columns), strict=True)
        graph.add_weighted_edges_from(edges)
    if graph.edges:
        for members in networkx.community.louvain_communities(graph, seed=0):
            labels[list(members)] = min(members)
    return labels
