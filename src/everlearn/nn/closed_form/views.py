"""A head for each view of an embedding."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from everlearn.nn.closed_form.head import SolvedHead
from everlearn.nn.closed_form.held_out import batches_of_groups, leave_out


class HeldOut(NamedTuple):
    """What the heads say of images that they were not taught. Classes without images are absent."""

    rows: Tensor
    labels: Tensor
    scores: Tensor
    """(image, view, class), centred over the classes."""
    distances: Tensor
    """(image, view, class): squared Mahalanobis distances."""
    group_size: int
    """The images come in groups of this many near-duplicates."""

    @property
    def shares(self) -> Tensor:
        """A group is worth one image."""
        return torch.full([len(self.rows)], 1 / self.group_size, dtype=torch.float64)


class ViewHeads(nn.Module):
    def __init__(self, widths: Mapping[str, int], make: Callable[[int, str], SolvedHead]) -> None:
        super().__init__()
        self.widths = dict(widths)
        for view, width in widths.items():
            self.add_module(view, make(width, view))

    def __getitem__(self, view: str) -> SolvedHead:
        return getattr(self, view)

    @property
    def first(self) -> SolvedHead:
        return self[next(iter(self.widths))]

    def split(self, embeddings: Tensor) -> Iterator[tuple[SolvedHead, Tensor]]:
        """Each head, with its own columns."""
        columns = embeddings.split(list(self.widths.values()), -1)
        return zip((self[view] for view in self.widths), columns, strict=True)

    def grow(self, classes: int) -> None:
        for view in self.widths:
            self[view].grow(classes)

    def add(self, embeddings: Tensor, labels: Tensor) -> None:
        for head, columns in self.split(embeddings):
            head.add(columns, labels)

    def forward(self, embeddings: Tensor) -> Tensor:
        """Scores shaped (image, view, class)."""
        return torch.stack([head(columns) for head, columns in self.split(embeddings)], 1)

    def held_out(self, embeddings: Tensor, labels: Tensor, groups: Tensor) -> Iterator[HeldOut]:
        """Score taught images, each with its group left out. Those of group -1 are not scored."""
        counts, rows = self.first.counts, (groups >= 0).nonzero()[:, 0]
        among_seen = (counts > 0).cumsum(0) - 1
        for members in batches_of_groups(groups[rows], counts[labels[rows]]):
            batch = rows[members]
            own = among_seen[labels[batch]]
            views = [leave_out(*each, own[:, 0]) for each in self.split(embeddings[batch])]
            scores, distances = (torch.stack(each, 1) for each in zip(*views, strict=True))
            yield HeldOut(batch.flatten(), own.flatten(), scores, distances, batch.shape[1])
