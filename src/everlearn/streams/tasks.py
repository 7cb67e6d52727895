"""A stream's content: the classes, and which images train and evaluate each task."""

import mmap
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from everlearn.core.layout import Layout
from everlearn.data.cache import Split


@dataclass(frozen=True)
class Part:
    """Some rows of a split, by task. Classes are numbered in the order that they are taught."""

    split: Split
    rows_of_task: list[np.ndarray]
    output_of_label: np.ndarray

    @cached_property
    def rows(self) -> np.ndarray:
        return np.concatenate(self.rows_of_task)

    def rows_of_class(self, output: int) -> np.ndarray:
        return self.rows[self.labels(self.rows).numpy() == output]

    def labels(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.output_of_label[self.split.labels[rows]])

    def images(self, rows: np.ndarray) -> Tensor:
        images = torch.from_numpy(np.ascontiguousarray(self.split.images[rows]))
        _release_pages(self.split.images)
        return images


@dataclass(frozen=True)
class Tasks:
    class_names: list[str]
    layout: Layout
    train: Part
    test: Part
    """The validation images instead, if the settings ask for them."""
    warnings: list[str]
    domains: list[str] | None = None
    in_order: bool = False
    """Whether the first epoch shows each task's rows as they are listed, without a shuffle."""

    @property
    def image_size(self) -> int:
        return int(self.train.split.images.shape[-1])

    @property
    def shares_test(self) -> bool:
        """Whether one test set stands for all tasks, as CORe50's unseen sessions do."""
        return len(self.test.rows_of_task) < self.layout.tasks

    def names(self) -> list[list[str]]:
        """The classes that each task has training images of."""
        outputs = (self.train.labels(rows).unique().tolist() for rows in self.train.rows_of_task)
        return [[self.class_names[output] for output in task] for task in outputs]


def _release_pages(array: np.ndarray) -> None:
    """Pages of a mapped file count toward the process's memory until they are handed back."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
