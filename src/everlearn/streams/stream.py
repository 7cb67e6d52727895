"""A user's own tasks, given as Python data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from everlearn.core.errors import InputError
from everlearn.data.items import Item, Source, gather
from everlearn.data.sources import open_source

SHARED_TEST = "0"
"""The domain of test images that belong to no one task. Tasks count from 1."""


class Stream(Protocol):
    """Tasks of your own, for `run(data=...)`. Any object with these two attributes will do.

    A data set is a path, or Python data that yields (image, label) pairs. A label means the same
    class in every task.
    """

    train: Sequence[Any]
    """A data set for each task, in the order that they arrive."""
    test: Any
    """A list with a data set for each task, one data set for them all, or None for a holdout."""

    @staticmethod
    def from_datasets(
        train: Sequence[Any], test: Any = None, *, name: str = "stream", shuffle: bool = True
    ) -> "Stream":
        """`name` heads the reports. Without `shuffle`, a task's images arrive in their order."""
        return _Listed(train, test, name, shuffle)


@dataclass
class _Listed(Stream):
    train: Sequence[Any]
    test: Any
    name: str
    shuffle: bool


def is_stream(data: Any) -> bool:
    """torchvision's data sets have a `train` too, but theirs is a flag."""
    return hasattr(data, "test") and not isinstance(getattr(data, "train", True), bool)


def open_stream(stream: Stream) -> Source:
    """All of the images, each with its task's number as its domain."""
    train, test = stream.train, stream.test
    if not isinstance(train, list | tuple) or not train:
        raise InputError("A stream's `train` must be a list with a data set for each task.")
    by_task = isinstance(test, list | tuple) and not _holds_pairs(test)
    if by_task and len(test) != len(train):
        raise InputError(f"The stream has {len(train)} training sets, but {len(test)} test sets.")
    tests = (
        dict(enumerate(test, 1)) if by_task else {} if test is None else {int(SHARED_TEST): test}
    )
    warnings: list[str] = []
    taught = _items(dict(enumerate(train, 1)), warnings)
    return gather(taught, _items(tests, warnings), warnings=dict.fromkeys(warnings))


def _holds_pairs(data: Sequence[Any]) -> bool:
    """Whether a list is itself a data set, and not a list of them."""
    first = data[0] if data else None
    return isinstance(first, tuple | list) and len(first) == 2 and not _is_pair(first[1])


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, tuple | list | dict)


def _items(datasets: dict[int, Any], warnings: list[str]) -> list[Item]:
    items = []
    for task, dataset in datasets.items():
        try:
            source = open_source(dataset)
        except InputError as error:
            raise InputError(f"In {f'task {task}' if task else 'the test set'}: {error}") from None
        if source.test:
            raise InputError(f"{dataset} has its own test split. Give each split to the stream.")
        items += [replace(item, domain=str(task)) for item in source.train]
        # A task is expected to hold only some of its data set's classes.
        warnings += [line for line in source.warnings if not line.startswith("Classes with no")]
    return items
