"""A run's images and tasks, from a named set, a path or Python data."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.data.cache import Dataset, load_dataset
from everlearn.data.images import BadImage
from everlearn.data.items import Source
from everlearn.data.sources import open_source
from everlearn.experiments.spec import Spec, require_returning_classes
from everlearn.streams.sampling import rows_in_use
from everlearn.streams.splitting import listed_tasks, split_into_tasks
from everlearn.streams.stream import is_stream, open_stream
from everlearn.streams.tasks import Tasks

PYTHON_DATA = "python:"
"""How `data.source` begins for data that was given as an object."""


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    source: str
    listed: bool = False
    """Whether the tasks are those of a user's `Stream`."""
    in_order: bool = False

    def tasks(self, spec: Spec) -> Tasks:
        arguments = self.dataset, spec.data, spec.scenario, spec.run.seed
        if not self.listed:
            return split_into_tasks(*arguments)
        tasks = listed_tasks(*arguments, self.in_order)
        if sum(map(len, tasks.names())) > tasks.layout.classes:
            require_returning_classes(spec.learner)
        return tasks


def is_python_data(data: Any) -> bool:
    return data is not None and not isinstance(data, str | os.PathLike)


def load_data(spec: Spec, whole: bool = False) -> Inputs:
    """Of a large source, only the images that the run uses are decoded, unless it is `whole`."""
    data = spec.data
    if data.source.startswith(PYTHON_DATA):
        raise InputError(f"{data.source} was Python data. Give it again, with run(data=...).")
    by_domain = spec.scenario.name == "domain-incremental"
    return Inputs(_decode(data.source, spec, by_domain, whole), data.source)


def load_python_data(data: Any, spec: Spec) -> Inputs:
    """Its `source` holds a fingerprint, so that other images make another run."""
    listed = is_stream(data)
    if not listed and spec.scenario.name == "domain-incremental":
        raise InputError("Give a data set for each domain, with Stream.from_datasets.")
    source = open_stream(data) if listed else open_source(data)
    _warn_of_random_transforms(source)
    dataset = _decode(source, spec, domains=listed)
    name = getattr(data, "name", None)
    name = name if isinstance(name, str) else type(data).__name__
    in_order = listed and not getattr(data, "shuffle", True)
    if in_order:
        name += "-in-order"
    label = f"{PYTHON_DATA}{name}-{dataset.fingerprint[:12]}"
    return Inputs(dataset, label, listed, in_order)


def _warn_of_random_transforms(source: Source) -> None:
    for items in (source.train, source.test or ()):
        with suppress(BadImage):  # decoding reports it
            if any(item.digest() != item.digest() for item in items[:: len(items) // 20 + 1]):
                warn(
                    "The data set changes an image each time it is read, so this run cannot resume "
                    "or be compared with others. Remove its random transforms."
                )
                return


def _decode(source: Any, spec: Spec, domains: bool, whole: bool = False) -> Dataset:
    data = spec.data
    return load_dataset(
        source,
        data.size,
        data.strict,
        data.split_lists,
        columns=data.columns(),
        domains=domains,
        white=data.white_level,
        keep=None if whole else partial(rows_in_use, data=data),
    )
