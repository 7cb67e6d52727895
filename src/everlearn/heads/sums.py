"""All that the heads keep of their images. Sums do not depend on order, and they can be undone.

For images x with weights w, each view has n = Σ w and Σ w x for each class, and one Σ w x xᵀ.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from everlearn.heads.methods import Method
from everlearn.heads.solution import Solution, features_of

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class ViewSums:
    sums: np.ndarray
    """(class, feature)"""
    products: np.ndarray
    """(feature, feature)"""
    projection: np.ndarray
    """(width, random feature). Only `ridge` has any."""

    def plus(self, columns: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Self:
        sums, products = self.sums.copy(), self.products.copy()
        by_class = np.argsort(labels, kind="stable")
        for sign, accumulate in ((1, np.add), (-1, np.subtract)):
            for rows in batches(by_class[sign * weights[by_class] > 0], _ROWS_AT_ONCE):
                features = features_of(columns[rows], self.projection)
                classes, starts = np.unique(labels[rows], return_index=True)
                sums[classes] += np.add.reduceat(weights[rows, None] * features, starts)
                features *= np.sqrt(sign * weights[rows, None])  # Aᵀ A takes half the time of Aᵀ B
                accumulate(products, features.T @ features, out=products)
        return replace(self, sums=sums, products=products)


@dataclass(frozen=True, eq=False)
class Sums:
    method: Method
    counts: np.ndarray
    """The total weight of each class."""
    views: dict[str, ViewSums]

    @classmethod
    def empty(cls, method: Method, views: Mapping[str, int], seed: int) -> Self:
        """`views` are the widths of an embedding's parts, in order."""
        parts = {}
        for view, width in views.items():
            projection = _projection(width, method.random_features(view), seed)
            size = width + projection.shape[1]
            parts[view] = ViewSums(np.zeros((0, size)), np.zeros((size, size)), projection)
        return cls(method, np.zeros(0), parts)

    @property
    def widths(self) -> dict[str, int]:
        return {view: len(part.projection) for view, part in self.views.items()}

    def split(self, embeddings: np.ndarray) -> list[np.ndarray]:
        """Each view's columns."""
        return split_views(embeddings, self.widths)

    def with_classes(self, positions: Sequence[int | None]) -> Self:
        """The classes at these positions, where None is a new one.

        Take a class's images out before it is dropped, because the products belong to no class.
        """
        if list(positions) == list(range(len(self.counts))):
            return self
        kept = [new for new, old in enumerate(positions) if old is not None]
        sources = [old for old in positions if old is not None]

        def arranged(values: np.ndarray) -> np.ndarray:
            result = np.zeros((len(positions), *values.shape[1:]))
            result[kept] = values[sources]
            return result

        views = {view: replace(part, sums=arranged(part.sums)) for view, part in self.views.items()}
        return replace(self, counts=arranged(self.counts), views=views)

    def plus(self, embeddings: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Self:
        """A negative weight takes an image out again."""
        if not len(labels):
            return self
        labels, weights = np.asarray(labels, np.int64), np.asarray(weights, np.float64)
        views = {
            view: part.plus(columns, labels, weights)
            for (view, part), columns in zip(
                self.views.items(), self.split(embeddings), strict=True
            )
        }
        counts = self.counts + np.bincount(labels, weights, len(self.counts))
        return replace(self, counts=counts, views=views)

    def merged(self, other: Self, labels: Sequence[int] | np.ndarray) -> Self:
        """With another's images too. Its classes are `labels` here."""
        labels, views = np.asarray(labels, np.int64), {}
        for view, mine in self.views.items():
            theirs, sums = other.views[view], mine.sums.copy()
            if not np.array_equal(mine.projection, theirs.projection):
                raise ValueError("the sums are of different random features")
            np.add.at(sums, labels, theirs.sums)
            views[view] = replace(mine, sums=sums, products=mine.products + theirs.products)
        counts = self.counts + np.bincount(labels, other.counts, len(self.counts))
        return replace(self, counts=counts, views=views)

    def narrowed(self, views: Sequence[str]) -> Self:
        return replace(self, views={view: self.views[view] for view in views})

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{view}.{name}": array
            for view, part in self.views.items()
            for name, array in {"counts": self.counts, **vars(part)}.items()
            if name != "projection" or array.size
        }

    def restored(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """The sums that `arrays` gave. Raises ValueError or KeyError if they are of other views."""
        counts, views = np.asarray(arrays[f"{next(iter(self.views))}.counts"], np.float64), {}
        for view, own in self.views.items():
            part = views[view] = ViewSums(
                np.asarray(arrays[f"{view}.sums"], np.float64),
                np.asarray(arrays[f"{view}.products"], np.float64),
                np.asarray(arrays.get(f"{view}.projection", own.projection), np.float32),
            )
            shapes = (len(counts), len(own.products)), own.products.shape, own.projection.shape
            if (part.sums.shape, part.products.shape, part.projection.shape) != shapes:
                raise ValueError(f"the sums of the view {view} have the wrong shape")
        return replace(self, counts=counts, views=views)

    @cached_property
    def solutions(self) -> list[Solution]:
        """Each view's head. Every class must have images."""
        return [
            Solution.of(self.method, view, self.counts, part.sums, part.products, part.projection)
            for view, part in self.views.items()
        ]


def split_views(embeddings: np.ndarray, widths: Mapping[str, int]) -> list[np.ndarray]:
    return np.split(embeddings, np.cumsum(list(widths.values()))[:-1], axis=-1)


def batches(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), size):
        yield rows[start : start + size]


def _projection(width: int, features: int, seed: int) -> np.ndarray:
    if not features:
        return np.zeros((width, 0), np.float32)
    # NumPy's legacy generator never changes, as stored models need. It takes 32 bits at a time.
    generator = np.random.RandomState(divmod(seed, 2**32))
    return generator.standard_normal((width, features)).astype(np.float32)
