"""A linear classifier that depends on its data only through sums."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.state import pad_to

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Metric:
    """`scatter_share` × scatter + `means_share` × meansᵀ means + a multiple of the identity.

    Its inverse gives the inner product in which a head compares images with class means. The two
    shares say how it changes when images leave, which is all that cross-validation needs.
    """

    matrix: Tensor
    scatter_share: float
    means_share: float = 0.0


@dataclass(frozen=True)
class Solution:
    """For the classes that have images."""

    counts: Tensor
    means: Tensor
    metric: Metric
    inverse: Tensor
    duals: Tensor
    """The means times the metric's inverse."""
    noise: Tensor
    """An image's mean squared distance from its class, in the metric."""

    @cached_property
    def norms(self) -> Tensor:
        """The means' squared lengths, in the metric."""
        return (self.duals * self.means).sum(1)


class SolvedHead(nn.Module):
    """It computes in float64, which not every accelerator has, so it stays on the CPU."""

    counts: Tensor
    sums: Tensor
    products: Tensor

    def __init__(self, config: Any, width: int, seed: int, view: str = "summary") -> None:
        super().__init__()
        self.config, self.view = config, view
        self.register_buffer("counts", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("sums", torch.zeros(0, width, dtype=torch.float64))
        self.register_buffer("products", torch.zeros(width, width, dtype=torch.float64))
        self._derived: Solution | None = None

    def features(self, embeddings: Tensor) -> Tensor:
        """What the linear classifier reads. It starts with the embedding itself."""
        return embeddings

    def metric(self, counts: Tensor, means: Tensor, scatter: Tensor) -> Metric:
        raise NotImplementedError

    def score(self, inner: Tensor, norms: Tensor, counts: Tensor, noise: Tensor) -> Tensor:
        """Scores from ⟨image, mean⟩ and ⟨mean, mean⟩. It must be linear in the first."""
        raise NotImplementedError

    def grow(self, classes: int) -> None:
        pad_to(self.counts, classes)
        pad_to(self.sums, classes)

    def add(self, embeddings: Tensor, labels: Tensor) -> None:
        for rows, own in zip(*(t.split(_ROWS_AT_ONCE) for t in (embeddings, labels)), strict=True):
            features, own = self.features(rows.cpu().double()), own.cpu()
            self.counts += own.bincount(minlength=len(self.counts))
            self.sums.index_add_(0, own, features)
            self.products.addmm_(features.T, features)
            flops.count(2 * len(features) * self.products.numel())
        self._derived = None

    def absorb(self, other: Self, labels: Tensor) -> None:
        """Add another head's sums. Its classes are `labels` here."""
        self.counts.index_add_(0, labels, other.counts)
        self.sums.index_add_(0, labels, other.sums)
        self.products += other.products
        self._derived = None

    def forward(self, embeddings: Tensor) -> Tensor:
        """Scores in float64. A class with no image scores minus infinity, once any has one."""
        return F.linear(self.features(embeddings.cpu().double()), *self.solution())

    def solve(self) -> Solution:
        if self._derived is None:
            seen = self.counts > 0
            counts, sums = self.counts[seen].double(), self.sums[seen]
            means = sums / counts[:, None]
            scatter = torch.addmm(self.products, means.T, sums, alpha=-1)
            metric = self.metric(counts, means, scatter)
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(metric.matrix))
            freedom = float(counts.sum()) - len(counts)
            # The inverse is symmetric, and its transpose is the one laid out like the scatter.
            total = inverse.T.flatten() @ scatter.flatten()
            noise = total / freedom if freedom else total.new_tensor(len(scatter))
            self._derived = Solution(counts, means, metric, inverse, means @ inverse, noise)
        return self._derived

    def solve_from(self, earlier: Self, embeddings: Tensor) -> None:
        """Solve quickly, by Woodbury's identity, keeping the shrinkage of an earlier head.

        That head must lack only these embeddings, and every class must have images in both.
        """
        old, counts = earlier.solve(), self.counts.double()
        means, moved = self.sums / counts[:, None], counts != old.counts
        scatter_share, means_share = old.metric.scatter_share, old.metric.means_share
        # The metric changes by the sum of sign × vector × vectorᵀ.
        vectors = torch.cat([self.features(embeddings.double()), old.means[moved], means[moved]])
        signs = torch.cat(
            [
                counts.new_full([len(embeddings)], scatter_share),
                scatter_share * old.counts[moved] - means_share,
                means_share - scatter_share * counts[moved],
            ]
        )
        duals = vectors @ old.inverse
        signed = signs[:, None] * duals
        core = torch.linalg.solve(torch.eye(len(signs)) + signed @ vectors.T, signed)
        inverse = torch.addmm(old.inverse, duals.T, core, alpha=-1)
        self._derived = replace(
            old, counts=counts, means=means, inverse=inverse, duals=means @ inverse
        )

    def solution(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias of every class."""
        weight, bias = torch.zeros_like(self.sums), self.sums.new_zeros(len(self.sums))
        if (seen := self.counts > 0).any():
            solved = self.solve()
            norms = solved.norms
            offset = self.score(torch.zeros_like(norms), norms, solved.counts, solved.noise)
            slope = (self.score(solved.duals.T, norms, solved.counts, solved.noise) - offset).T
            # What all classes share changes no answer, and would cost float32 its precision.
            weight[seen], bias[seen] = slope - slope.mean(0), offset - offset.mean()
            bias[~seen] = -torch.inf
        return weight, bias

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._derived = None
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_derived": None}
