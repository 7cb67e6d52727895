"""From a data set to tasks: by class, by domain, or as a user's own stream lists them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from everlearn.core.errors import InputError
from everlearn.core.layout import WITH_TASK_AT_TEST, Layout
from everlearn.data.cache import Dataset
from everlearn.data.config import DataConfig
from everlearn.data.datasets import named
from everlearn.data.items import some
from everlearn.streams.config import ScenarioConfig
from everlearn.streams.sampling import class_rows, generator, kept_labels, long_tail, ordered
from everlearn.streams.si_blurry import si_blurry
from everlearn.streams.stream import SHARED_TEST
from everlearn.streams.tasks import Part, Tasks

Rows = list[np.ndarray]


def split_into_tasks(
    dataset: Dataset, data: DataConfig, scenario: ScenarioConfig, seed: int
) -> Tasks:
    names = dataset.class_names
    labels = ordered("class", kept_labels(dataset, data), names, scenario.class_order, seed)
    split = _by_domain if scenario.name == "domain-incremental" else _by_class
    return _checked(split(dataset, labels, data, scenario, seed), dataset, data, scenario)


def listed_tasks(
    dataset: Dataset, data: DataConfig, scenario: ScenarioConfig, seed: int, in_order: bool
) -> Tasks:
    """The tasks of a user's `Stream`, which the data set holds as domains named by number."""
    if scenario.name == "si-blurry":
        raise InputError("Si-Blurry draws its own tasks. Give one data set, instead of a Stream.")
    labels, names = kept_labels(dataset, data), dataset.domain_names
    domains = [at for at, name in enumerate(names) if name != SHARED_TEST]
    domains = ordered("domain", domains, names, scenario.domain_order, seed)
    shown = [np.flatnonzero(dataset.train.domains == domain) for domain in domains]
    # A long tail ranks the classes as they arrive.
    arrivals = _new_classes(dataset, shown, by_arrival=False)
    labels = [label for task in arrivals for label in task if label in labels]
    train, test = _domain_rows(dataset, labels, domains, data, scenario, seed)
    if empty := [names[at] for at, rows in zip(domains, train, strict=True) if not len(rows)]:
        raise InputError(f"Task {empty[0]} has no readable image of the classes in use.")
    if in_order:
        train = [np.sort(rows) for rows in train]
    new = _new_classes(dataset, train, by_arrival=in_order and scenario.reveals == "task-free")
    repeats = sum(len(np.unique(dataset.train.labels[rows])) for rows in train) > len(labels)
    if repeats and scenario.name in WITH_TASK_AT_TEST:
        raise InputError(
            f"The stream's tasks share classes, which a {scenario.name} stream cannot. "
            "If each task's labels start again at 0, give every class a label of its own. "
            "Otherwise set scenario to 'class-incremental', 'domain-incremental' or 'task-free'."
        )
    # A test set that all tasks share must not hold classes that have yet to arrive.
    if len(test) < len(train) and any(new[1:]):
        assert dataset.test is not None
        test = [test[0][np.isin(dataset.test.labels[test[0]], own)] for own in new]
    tasks = replace(_tasks(dataset, data, new, train, test), in_order=in_order)
    if scenario.name == "class-incremental" and len(new) > 1 and not any(new[1:]):
        tasks.warnings.append(
            "No task after the first has a new class. A label means the same class in every task, "
            "so labels must not start again at 0."
        )
    _check_test_classes(tasks, [names[domain] for domain in domains], strict=not repeats)
    return _checked(tasks, dataset, data, scenario)


def _check_test_classes(tasks: Tasks, numbers: list[str], strict: bool) -> None:
    """Test sets that grow with the stream, or are out of order, would give wrong scores."""
    if tasks.shares_test:
        return
    for number, taught, rows in zip(numbers, tasks.names(), tasks.test.rows_of_task, strict=True):
        tested = (tasks.class_names[at] for at in tasks.test.labels(rows).unique().tolist())
        if strays := [name for name in tested if name not in taught]:
            fault = f"Task {number} is tested on classes that it does not teach: {some(strays)}."
            if strict:
                raise InputError(f"{fault} Give each task its own test images, or one set for all.")
            tasks.warnings.append(fault)


def _by_class(
    dataset: Dataset, labels: list[int], data: DataConfig, scenario: ScenarioConfig, seed: int
) -> Tasks:
    of_class, tested = zip(*(class_rows(dataset, label, data) for label in labels), strict=True)
    rows, layout = long_tail(of_class, scenario, seed), _layout(len(labels), scenario)
    if scenario.name == "si-blurry":
        train = si_blurry(rows, layout.tasks, scenario, generator(seed, "si-blurry"))
        new = _new_classes(dataset, train, by_arrival=True)
    else:
        train = _deal(rows, layout, scenario.returning, generator(seed, "returning"))
        new = [labels[layout.outputs(task)] for task in range(layout.tasks)]
    test_of_label = dict(zip(labels, tested, strict=True))
    test = [_joined([test_of_label[label] for label in task]) for task in new]
    return replace(_tasks(dataset, data, new, train, test), in_order=scenario.name == "si-blurry")


def _by_domain(
    dataset: Dataset, labels: list[int], data: DataConfig, scenario: ScenarioConfig, seed: int
) -> Tasks:
    names, domain_of_row = dataset.domain_names, dataset.train.domains
    kept = np.isin(dataset.train.labels, labels)
    domains = [] if domain_of_row is None else np.unique(domain_of_row[kept]).tolist()
    if len(domains) < 2:
        raise InputError(
            f"{data.source} has fewer than two domains. A domain-incremental stream needs a "
            "folder for each domain, or a list with a `domain` column."
        )
    domains = ordered("domain", domains, names, scenario.domain_order, seed)
    train, test = _domain_rows(dataset, labels, domains, data, scenario, seed)
    tasks = _tasks(dataset, data, [labels] + [[]] * (len(domains) - 1), train, test)
    unseen = [name for domain, name in enumerate(names) if domain not in domains]
    if unseen and not tasks.shares_test and not data.validation:
        tasks.warnings.append(f"Left out domains with no training images: {some(unseen)}.")
    return replace(tasks, domains=[names[domain] for domain in domains])


def _domain_rows(
    dataset: Dataset,
    labels: list[int],
    domains: list[int],
    data: DataConfig,
    scenario: ScenarioConfig,
    seed: int,
) -> tuple[Rows, Rows]:
    """Each domain's rows. If no test image is of these domains, all form one shared test set."""
    train, test = [], []
    for domain in domains:
        taught, tested = zip(*(class_rows(dataset, at, data, domain) for at in labels), strict=True)
        train.append(_joined(long_tail(taught, scenario, seed)))
        test.append(_joined(tested))
    if dataset.test is not None and not data.validation and not any(map(len, test)):
        test = [_joined([class_rows(dataset, label, data)[1] for label in labels])]
    return train, test


def _layout(classes: int, scenario: ScenarioConfig) -> Layout:
    if sizes := scenario.task_sizes:
        if sum(sizes) != classes:
            raise InputError(
                f"scenario.task_sizes adds up to {sum(sizes)}, but there are {classes} classes. "
                "To use fewer, set data.classes."
            )
        return Layout(sizes)
    tasks = scenario.tasks or min(5, max(1, classes // 2))
    if tasks > classes:
        raise InputError(
            f"Cannot split {classes} classes into {tasks} tasks. Lower scenario.tasks."
        )
    return Layout(tuple(len(part) for part in np.array_split(range(classes), tasks)))


def _deal(rows: Rows, layout: Layout, returning: float, random: np.random.Generator) -> Rows:
    """Give each class's rows to its task, but for a share that goes to one later task."""
    dealt: list[Rows] = [[] for _ in range(layout.tasks)]
    for own, task in zip(rows, layout.task_of_class(), strict=True):
        late = min(round(returning * len(own)), len(own) - 1) if task < layout.tasks - 1 else 0
        dealt[task].append(own[late:])
        if late:
            dealt[random.integers(task + 1, layout.tasks)].append(own[:late])
    return [_joined(parts) for parts in dealt]


def _new_classes(dataset: Dataset, train: Rows, by_arrival: bool) -> list[list[int]]:
    """The labels that each task is the first to show, by number or as they arrive."""
    seen: set[int] = set()
    new = []
    for rows in train:
        labels = dataset.train.labels[rows]
        present = dict.fromkeys((labels if by_arrival else np.sort(labels)).tolist())
        new.append([label for label in present if label not in seen])
        seen.update(present)
    return new


def _tasks(
    dataset: Dataset, data: DataConfig, new: list[list[int]], train: Rows, test: Rows
) -> Tasks:
    labels = [label for task in new for label in task]
    output_of_label = np.full(len(dataset.class_names), -1, dtype=np.int64)
    output_of_label[labels] = np.arange(len(labels))
    test_split = dataset.train if data.validation or dataset.test is None else dataset.test
    return Tasks(
        [dataset.class_names[label] for label in labels],
        Layout(tuple(map(len, new))),
        Part(dataset.train, train, output_of_label),
        Part(test_split, test, output_of_label),
        list(dataset.warnings),
    )


def _checked(tasks: Tasks, dataset: Dataset, data: DataConfig, scenario: ScenarioConfig) -> Tasks:
    if scenario.pretrain_epochs and tasks.layout.tasks < 2:
        raise InputError("Pre-training uses up the first task, so it needs at least two tasks.")
    warnings, classes = tasks.warnings, len(dataset.class_names)
    tested = set(tasks.test.labels(tasks.test.rows).tolist())
    if untested := [name for at, name in enumerate(tasks.class_names) if at not in tested]:
        warnings.append(f"No image to evaluate on for: {', '.join(untested)}.")
    name = None if Path(data.source).exists() else named.find(data.source)
    if name and classes != (published := named.CLASS_COUNTS[name]):
        warnings.append(f"{name} has {published} classes, but the copy here has {classes}.")
    if scenario.name in WITH_TASK_AT_TEST and 1 in tasks.layout.task_sizes:
        warnings.append(
            "A task with one class always scores 100% when the task is told. "
            "Use fewer tasks, or --scenario class-incremental."
        )
    return tasks


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *parts])
