"""A decoded data set, as runs use it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from everlearn.data.cache.file import Index


@dataclass(frozen=True)
class Split:
    images: np.ndarray  # read-only, memory-mapped uint8 (N, 3, H, W)
    labels: np.ndarray  # int64 (N,), indices into the class names
    domains: np.ndarray | None = None  # likewise, into the domain names


@dataclass(frozen=True)
class Dataset:
    class_names: list[str]
    train: Split
    test: Split | None
    fingerprint: str  # of pixels, labels and class names, so the same wherever the files lie
    warnings: list[str]
    domain_names: list[str] = field(default_factory=list)


# From a data set that has labels and no pixels yet, to the training and test rows to decode.
Keep = Callable[[Dataset], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class _SomeImages:
    """Stands in for the array of a split of which only some rows were decoded."""

    base: np.ndarray
    slots: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.slots), *self.base.shape[1:])

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if np.any((slots := self.slots[rows]) < 0):
            raise IndexError("This image was not among those to decode.")
        return self.base[slots]


def dataset_of(index: Index, pixels: np.ndarray) -> Dataset:
    def split(rows: slice, labels: list[int]) -> Split:
        images: Any = pixels[rows]
        if index.slots is not None:
            images = _SomeImages(pixels, np.array(index.slots[rows], np.int64))
        domains = np.array(index.domains[rows], np.int64) if index.domain_names else None
        return Split(images, np.array(labels, np.int64), domains)

    count = len(index.train_labels)
    train = split(slice(count), index.train_labels)
    test = split(slice(count, None), index.test_labels) if index.test_labels else None
    warnings = index.warnings + [f"Skipped {reason}" for reason in index.damaged]
    return Dataset(index.class_names, train, test, index.fingerprint, warnings, index.domain_names)
