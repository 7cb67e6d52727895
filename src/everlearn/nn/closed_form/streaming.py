"""Views for a learner that does not keep every embedding: a bounded sample fits their weights."""

import zlib
from typing import Any, Self

import torch
from torch import Tensor, nn

from everlearn.nn.closed_form.bursts import HELD_OUT, find_bursts
from everlearn.nn.closed_form.views import HeldOut, ViewHeads
from everlearn.nn.closed_form.weighting import Fusion, fit_views


class EmbeddingSample(nn.Module):
    """The embeddings of the images with the lowest ranks, whatever order they came in."""

    ranks: Tensor
    labels: Tensor
    embeddings: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("ranks", torch.full([HELD_OUT], torch.iinfo(torch.int64).max))
        self.register_buffer("labels", torch.full([HELD_OUT], -1))
        self.register_buffer("embeddings", torch.zeros(HELD_OUT, width, dtype=torch.float16))

    def add(self, embeddings: Tensor, labels: Tensor, ranks: Tensor) -> None:
        chosen = ranks.argsort(stable=True)[:HELD_OUT]
        ranks = torch.cat([self.ranks, ranks[chosen]])
        kept = ranks.argsort(stable=True)[:HELD_OUT]
        self.ranks, self.labels = ranks[kept], torch.cat([self.labels, labels[chosen]])[kept]
        self.embeddings = torch.cat([self.embeddings, embeddings[chosen].half()])[kept]

    def filled(self) -> tuple[Tensor, Tensor, Tensor]:
        """The embeddings, labels and ranks."""
        count = int((self.labels >= 0).sum())
        return self.embeddings[:count], self.labels[:count], self.ranks[:count]

    def held_out(self, heads: ViewHeads) -> list[HeldOut]:
        embeddings, labels, _ = self.filled()
        return list(heads.held_out(embeddings, labels, find_bursts(heads, *self.filled())))


class WeightedHeads(nn.Module):
    """Stands where a single `SolvedHead` would, and like it stays on the CPU."""

    def __init__(self, heads: ViewHeads) -> None:
        super().__init__()
        self.heads, self.sample = heads, EmbeddingSample(sum(heads.widths.values()))
        self._derived: Fusion | None = None

    def grow(self, classes: int) -> None:
        self.heads.grow(classes)

    def add(self, embeddings: Tensor, labels: Tensor) -> None:
        embeddings, labels = embeddings.cpu().half(), labels.cpu()
        ranks = [zlib.crc32(embedding.numpy().tobytes()) for embedding in embeddings]
        self.heads.add(embeddings, labels)
        self.sample.add(embeddings, labels, torch.tensor(ranks, dtype=torch.int64))
        self._derived = None

    def forward(self, embeddings: Tensor) -> Tensor:
        scores, seen = self.heads(embeddings), self.heads.first.counts > 0
        logits = scores.sum(1)  # right for the classes without images
        if seen.any():
            if self._derived is None:
                _, factors = fit_views(self.heads, self.sample.held_out(self.heads))
                self._derived = Fusion.of(self.heads, factors)
            logits[:, seen] = self._derived(scores[..., seen])
        return logits

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._derived = None
        super()._load_from_state_dict(*args, **kwargs)
