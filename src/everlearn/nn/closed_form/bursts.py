"""Near-duplicates, such as a burst of photos or a video's frames.

Cross-validation must leave them out together. Otherwise each is recognised by its twins, and the
model expects new images to be far easier and more familiar than they are.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from everlearn.nn.closed_form.views import ViewHeads

HELD_OUT = 500
"""How many images are enough to weight the views and to calibrate the answers."""

# Near is either share of a usual squared distance: between any two images, or two of the class.
_NEAR, _NEAR_IN_CLASS = 0.15, 1 / 3
_COLUMNS_ENOUGH, _ROWS_ENOUGH = 700, 32
_LARGEST_GROUP = 1024


def find_bursts(
    heads: ViewHeads,
    embeddings: Tensor,
    labels: Tensor,
    ranks: Tensor,
    wanted: Tensor | None = None,
) -> Tensor:
    """A group number for each row: images of one class that are joined by a chain of near ones.

    With `wanted` rows, only their groups are numbered, up to a bounded total. The rest get -1.
    """
    groups = torch.full_like(labels, -1)
    if not len(labels):
        return groups
    step, scales = _scales(heads)
    order = ranks.argsort(stable=True)
    classes = order[labels[order].argsort(stable=True)].split(labels.bincount().tolist())
    for label in (labels if wanted is None else labels[wanted]).unique().tolist():
        rows = classes[label]
        for block, points in _blocks(rows, embeddings[:, ::step][rows].float() * scales):
            groups[block] = block[_chains(points)]
    if wanted is None:
        return groups
    chosen = torch.tensor(list(dict.fromkeys(groups[wanted].tolist())), dtype=torch.int64)
    sizes = (groups + 1).bincount()[chosen + 1]
    chosen = chosen[sizes.cumsum(0) - sizes < 4 * HELD_OUT]
    return groups.where(torch.isin(groups, chosen), -1)


def _scales(heads: ViewHeads) -> tuple[int, Tensor]:
    """Every `step`th column is read, scaled so that two images are at distance 1 on average."""
    widths, images = list(heads.widths.values()), heads.first.counts.sum()
    step = max(1, sum(widths) // _COLUMNS_ENOUGH)
    variances = [
        (heads[view].products.diagonal() / images - (heads[view].sums.sum(0) / images) ** 2)[:width]
        for view, width in heads.widths.items()
    ]
    views = torch.arange(len(widths)).repeat_interleave(torch.tensor(widths))[::step]
    totals = views.bincount(torch.cat(variances)[::step]).clamp(min=1e-9)
    return step, (2 * len(widths) * totals[views]).rsqrt().float()


def _blocks(rows: Tensor, points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Halve a large class across its longest direction, so that the work grows with its size."""
    points = points - points.mean(0)
    if len(rows) <= _LARGEST_GROUP:
        yield rows, points
        return
    direction = points[points.square().sum(1).argmax()]
    for _ in range(3):
        direction = torch.nn.functional.normalize(points @ direction @ points, dim=0)
    for half in (points @ direction).argsort(stable=True).chunk(2):
        yield from _blocks(rows[half], points[half])


def _chains(points: Tensor) -> Tensor:
    """For each point, the position of one point of its group."""
    inner = points @ points.T
    distances = inner.diagonal()[:, None] + inner.diagonal() - 2 * inner
    # The median, because a few wrong labels would make all the right ones look near by the mean.
    usual = distances[:: 1 + len(points) // _ROWS_ENOUGH].median()
    near = distances < max(_NEAR, _NEAR_IN_CLASS * min(1, float(usual)))
    first = torch.arange(len(points))
    while not (reached := first.where(near, len(points)).amin(1)).equal(first):
        first = reached[reached]
    return first
