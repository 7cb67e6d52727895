"""From a data set to tasks: which classes, in what order, and which images train or evaluate."""

import mmap
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from everlearn.core.errors import InputError, unknown_name
from everlearn.core.layout import WITH_TASK_AT_TEST, Layout
from everlearn.core.seeding import derive_seed
from everlearn.data.cache import Dataset, Split
from everlearn.data.config import DataConfig
from everlearn.data.datasets import named
from everlearn.streams.config import ScenarioConfig


@dataclass(frozen=True)
class Part:
    """Some rows of a split, by class. Classes are numbered in the order that they are taught."""

    split: Split
    rows_of_class: list[np.ndarray]
    output_of_label: np.ndarray

    def rows(self, outputs: slice) -> np.ndarray:
        return np.concatenate(self.rows_of_class[outputs])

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

    @property
    def image_size(self) -> int:
        return int(self.train.split.images.shape[-1])

    def names(self) -> list[list[str]]:
        return [self.class_names[self.layout.outputs(task)] for task in range(self.layout.tasks)]


def split_into_tasks(
    dataset: Dataset, data: DataConfig, scenario: ScenarioConfig, seed: int
) -> Tasks:
    names = dataset.class_names
    labels = _ordered(_kept_labels(dataset, data), names, scenario.class_order, seed)
    output_of_label = np.full(len(names), -1, dtype=np.int64)
    output_of_label[labels] = np.arange(len(labels))
    train_rows, test_rows = zip(
        *(_class_rows(dataset, label, data) for label in labels), strict=True
    )
    test_split = dataset.train if data.validation or dataset.test is None else dataset.test
    untested = [
        names[label] for label, rows in zip(labels, test_rows, strict=True) if not len(rows)
    ]
    warnings = [f"No image to evaluate on for: {', '.join(untested)}."] if untested else []
    name = None if Path(data.source).exists() else named.find(data.source)
    if name and len(names) != (published := named.CLASS_COUNTS[name]):
        warnings.append(f"{name} has {published} classes, but the copy here has {len(names)}.")
    layout = _layout(len(labels), scenario)
    if scenario.name in WITH_TASK_AT_TEST and 1 in layout.task_sizes:
        warnings.append(
            "A task with one class always scores 100% when the task is told. "
            "Use fewer tasks, or --scenario class-incremental."
        )
    return Tasks(
        [names[label] for label in labels],
        layout,
        Part(dataset.train, list(train_rows), output_of_label),
        Part(test_split, list(test_rows), output_of_label),
        [*dataset.warnings, *warnings],
    )


def _release_pages(array: np.ndarray) -> None:
    """Pages of a mapped file count toward the process's memory until they are handed back."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


def _kept_labels(dataset: Dataset, data: DataConfig) -> list[int]:
    labels = np.unique(dataset.train.labels).tolist()
    if not labels:
        raise InputError(f"{data.source} has no training images.")
    if data.classes is not None and data.classes > len(labels):
        raise InputError(f"data.classes={data.classes}, but {data.source} has {len(labels)}.")
    return labels[: data.classes]


def _ordered(
    labels: list[int], names: list[str], order: str | tuple[int | str, ...], seed: int
) -> list[int]:
    if order == "natural":
        return labels
    if order == "shuffled":
        return np.random.default_rng(derive_seed(seed, "class order")).permutation(labels).tolist()
    by_name = {names[label]: label for label in labels}

    def find(entry: int | str) -> int:
        name = unicodedata.normalize("NFC", entry) if isinstance(entry, str) else None
        if name in by_name:
            return by_name[name]
        if str(entry).isdecimal() and int(entry) in labels:
            return int(entry)
        raise unknown_name("class in scenario.class_order", str(entry), by_name)

    given = [find(entry) for entry in order]
    if sorted(given) != labels:
        raise InputError(f"scenario.class_order must list each of the {len(labels)} classes once.")
    return given


def _class_rows(dataset: Dataset, label: int, data: DataConfig) -> tuple[np.ndarray, np.ndarray]:
    """One class's training and evaluation rows. They do not depend on the other classes."""

    def shuffled(split: Split, purpose: str) -> np.ndarray:
        random = np.random.default_rng(derive_seed(data.seed, purpose, label))
        return random.permutation(np.flatnonzero(split.labels == label))

    train = shuffled(dataset.train, "train")
    if dataset.test is None:
        train, test = _set_aside(train, data.holdout)
    else:
        test = shuffled(dataset.test, "test")
    if data.validation:
        train, test = _set_aside(train, data.validation)
    return train[: data.train_per_class], test[: data.test_per_class]


def _set_aside(rows: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """At least one image for each side, where there are two."""
    count = min(max(round(share * len(rows)), 1), len(rows) - 1) if share else 0
    return rows[count:], rows[:count]


def _layout(classes: int, scenario: ScenarioConfig) -> Layout:
    tasks = scenario.tasks or min(5, max(1, classes // 2))
    if tasks > classes:
        raise InputError(
            f"Cannot split {classes} classes into {tasks} tasks. Lower scenario.tasks."
        )
    if scenario.pretrain_epochs and tasks < 2:
        raise InputError("Pre-training uses up the first task, so it needs at least two tasks.")
    return Layout(tuple(len(part) for part in np.array_split(range(classes), tasks)))
