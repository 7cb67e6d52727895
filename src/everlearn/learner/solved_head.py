"""The heads of `everlearn.heads` as modules: their sums are buffers, and they take tensors.

They compute in float64, which not every accelerator has, so they stay on the CPU.
"""

import zlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.seeding import generator
from everlearn.core.state import pad_to
from everlearn.heads.calibration import Calibration
from everlearn.heads.duplicates import HELD_OUT, near_duplicates
from everlearn.heads.fusion import Fusion
from everlearn.heads.methods import Method, Ridge
from everlearn.heads.sums import Sums, ViewSums
from everlearn.nn.cached import is_recording

Linear = tuple[Tensor, Tensor]
"""A weight shaped (feature, class) and a bias, for the classes that have images."""


class Solved(nn.Module):
    """`_derived` is solved when it is first needed, and is never saved or copied."""

    def __init__(self) -> None:
        super().__init__()
        self._derived: list[Linear] | None = None

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._derived = None
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_derived": None}


class SolvedHead(Solved):
    """The head of one view."""

    counts: Tensor
    sums: Tensor
    products: Tensor
    projection: Tensor

    def __init__(self, method: Method, width: int, seed: int, view: str = "summary") -> None:
        super().__init__()
        self.method, self.view, random = method, view, method.random_features(view)
        size = width + random
        self.register_buffer("counts", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("sums", torch.zeros(0, size, dtype=torch.float64))
        self.register_buffer("products", torch.zeros(size, size, dtype=torch.float64))
        if isinstance(method, Ridge):
            draws = torch.randn(width, random, generator=generator(seed, "projection"))
            self.register_buffer("projection", draws)

    def features(self, embeddings: Tensor) -> Tensor:
        """As `heads.solution.features_of`, but an exporter can follow it."""
        x = embeddings.cpu().double()
        if not self.method.random_features(self.view):
            return x
        if not is_recording():
            flops.count(2 * len(x) * self.projection.numel())
        random = F.normalize((x @ self.projection.to(x)).relu(), dim=1)
        return torch.cat([x, random * x.norm(dim=1, keepdim=True)], dim=1)

    def grow(self, classes: int) -> None:
        pad_to(self.counts, classes)
        pad_to(self.sums, classes)

    def add(self, embeddings: Tensor, labels: Tensor) -> None:
        """In place, because a stream brings many small batches."""
        features, labels = self.features(embeddings), labels.cpu()
        self.counts += labels.bincount(minlength=len(self.counts))
        self.sums.index_add_(0, labels, features)
        self.products.addmm_(features.T, features)
        flops.count(2 * len(features) * self.products.numel())
        self._derived = None

    def seen_sums(self) -> Sums:
        """Of the classes that have images."""
        seen = self.counts > 0
        projection = getattr(self, "projection", torch.zeros(len(self.products), 0))
        part = ViewSums(self.sums[seen].numpy(), self.products.numpy(), projection.numpy())
        return Sums(self.method, self.counts[seen].double().numpy(), {self.view: part})

    def forward(self, embeddings: Tensor) -> Tensor:
        """A class with no image scores minus infinity, once any has one."""
        features = self.features(embeddings)
        if not self.counts.any():
            return features.new_zeros(len(features), len(self.counts))
        if self._derived is None:
            self._derived = [_tensors(*self.seen_sums().solutions[0].linear())]
        [(weight, bias)] = self._derived
        return _among_all(features @ weight + bias, self.counts)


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

    def add(self, embeddings: Tensor, labels: Tensor) -> None:
        new = [zlib.crc32(embedding.numpy().tobytes()) for embedding in embeddings]
        ranks = torch.cat([self.ranks, torch.tensor(new, dtype=torch.int64)])
        kept = ranks.argsort(stable=True)[:HELD_OUT]
        self.ranks, self.labels = ranks[kept], torch.cat([self.labels, labels])[kept]
        self.embeddings = torch.cat([self.embeddings, embeddings])[kept]

    def calibration(self, sums: Sums, seen: Tensor) -> Calibration:
        count = int((self.labels >= 0).sum())
        embeddings, ranks = self.embeddings[:count].numpy(), self.ranks[:count].numpy()
        labels, groups = (seen.cumsum(0) - 1)[self.labels[:count]].numpy(), np.zeros(count, int)
        for label in np.unique(labels):
            own = labels == label
            groups[own] = near_duplicates(embeddings[own], ranks[own], sums.widths)
        return Calibration.fit(sums, embeddings, labels, groups, np.ones(count))


class FusedHeads(Solved):
    """A head for each view. A bounded sample of the embeddings fits the views' weights."""

    def __init__(self, method: Method, widths: Mapping[Any, int], seed: int) -> None:
        super().__init__()
        self.method, self.widths = method, list(widths.values())
        self.views = [SolvedHead(method, width, seed, view) for view, width in widths.items()]
        self.heads = nn.ModuleDict({head.view: head for head in self.views})
        self.sample = EmbeddingSample(sum(self.widths))

    def grow(self, classes: int) -> None:
        for head in self.views:
            head.grow(classes)

    def add(self, embeddings: Tensor, labels: Tensor) -> None:
        embeddings, labels = embeddings.cpu().half(), labels.cpu()
        for head, columns in zip(self.views, embeddings.split(self.widths, 1), strict=True):
            head.add(columns, labels)
        self.sample.add(embeddings, labels)
        self._derived = None

    def forward(self, embeddings: Tensor) -> Tensor:
        counts, columns = self.views[0].counts, embeddings.split(self.widths, 1)
        if not counts.any():
            return self.views[0](columns[0])
        if self._derived is None:
            self._derived = self._solve(counts > 0)
        views = zip(self.views, columns, self._derived, strict=True)
        terms = [head.features(each) @ weight + bias for head, each, (weight, bias) in views]
        return _among_all(torch.stack(terms).sum(0), counts)

    def _solve(self, seen: Tensor) -> list[Linear]:
        parts = [head.seen_sums() for head in self.views]
        views = {view: part for each in parts for view, part in each.views.items()}
        sums = Sums(self.method, parts[0].counts, views)
        fusion = Fusion.of(sums, self.sample.calibration(sums, seen).factors)
        linears = (solution.linear() for solution in sums.solutions)
        return [
            _tensors(weight * scale, bias * scale + shift)
            for (weight, bias), scale, shift in zip(linears, *fusion, strict=True)
        ]


def _tensors(weight: np.ndarray, bias: np.ndarray) -> Linear:
    with torch.inference_mode(False):  # they outlive the caller's mode
        return torch.from_numpy(weight), torch.from_numpy(bias)


def _among_all(logits: Tensor, counts: Tensor) -> Tensor:
    seen = counts > 0
    return logits[:, (seen.cumsum(0) - 1).clamp(min=0)].masked_fill(~seen, -torch.inf)
