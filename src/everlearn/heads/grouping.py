"""Groups of images that look alike, without being told how many there are."""

import numpy as np

from everlearn.heads.solution import unit_length
from everlearn.heads.sums import batches

_NEIGHBOURS, _MOST_NEIGHBOURS = 15, 40
_ALIKE, _ALIKE_UNCENTRED = 0.5, 0.75


def communities(points: np.ndarray) -> np.ndarray:
    """A number for each point: Louvain communities of the nearest-neighbour graph."""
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


def join_alike(labels: np.ndarray, centred: np.ndarray, uncentred: np.ndarray) -> np.ndarray:
    """Louvain also splits a set that is all of one kind, so join groups that are hardly apart.

    Two are joined if the mean cosine between them is most of the mean cosine within them. Rows
    `centred` on the taught images tell related kinds apart. But from there all strangers lie in
    one direction, so the `uncentred` rows must agree.
    """
    near, far = (unit_length(rows) @ unit_length(rows).T for rows in (centred, uncentred))
    while len(groups := np.unique(labels)) > 1:
        members = (labels == groups[:, None]).astype(np.float32)
        ratios = _between_over_within(near, members)
        ratios[_between_over_within(far, members) < _ALIKE_UNCENTRED] = 0
        np.fill_diagonal(ratios, 0)
        if ratios.max() < _ALIKE:
            break
        first, second = np.unravel_index(ratios.argmax(), ratios.shape)
        labels = np.where(labels == groups[second], groups[first], labels)
    return labels


def _between_over_within(cosines: np.ndarray, members: np.ndarray) -> np.ndarray:
    sizes = members.sum(1)
    pairs = np.maximum(np.outer(sizes, sizes) - np.diag(sizes), 1)
    means = (members @ cosines @ members.T - np.diag(members @ cosines.diagonal())) / pairs
    within = np.where(sizes > 1, np.maximum(means.diagonal(), 1e-3), 1)
    return means / np.sqrt(np.outer(within, within))


def chains(near: np.ndarray) -> np.ndarray:
    """For each point, the first one that a chain of near points joins it to."""
    firsts = np.arange(len(near), dtype=np.min_scalar_type(len(near)))
    while not np.array_equal(reached := np.where(near, firsts, firsts[:, None]).min(1), firsts):
        firsts = reached[reached]
    return firsts.astype(np.int64)
