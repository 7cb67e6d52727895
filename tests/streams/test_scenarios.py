"""Domains, Si-Blurry, unequal tasks, long tails and returning classes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn import InputError, Layout
from everlearn.data.cache import Dataset, Split
from everlearn.data.config import DataConfig
from everlearn.streams.config import ScenarioConfig
from everlearn.streams.sampling import rows_in_use
from everlearn.streams.schedule import Schedule
from everlearn.streams.splitting import split_into_tasks

SESSIONS = ["1", "2", "3", "4"]


def split(classes, each, domains=None):
    labels = np.tile(np.arange(classes), each * len(domains or [0]))
    domain_of_row = np.repeat(domains, classes * each) if domains else None
    return Split(np.zeros((len(labels), 3, 1, 1), np.uint8), labels, domain_of_row)


def dataset_of(classes=10, each=20, taught=None, tested=None, test=True):
    names = [f"c{label}" for label in range(classes)]
    held = split(classes, 3, tested) if test else None
    return Dataset(names, split(classes, each, taught), held, "", [], SESSIONS if taught else [])


def tasks_of(dataset, seed=0, data=None, **scenario):
    config = ScenarioConfig.parse({"name": "class-incremental", **scenario}, "scenario")
    return split_into_tasks(dataset, DataConfig(source="x", **data or {}), config, seed), config


def counts(part):
    return np.bincount(part.labels(part.rows)).tolist()


def test_tasks_may_be_unequal():
    tasks, _ = tasks_of(dataset_of(), task_sizes="6,1,3", tasks=5)
    assert tasks.layout == Layout((6, 1, 3))
    assert [len(rows) for rows in tasks.test.rows_of_task] == [18, 3, 9]


@pytest.mark.parametrize("ratio", [0.01, 100])
def test_the_long_tail_of_cifar100_has_its_published_size(ratio):
    dataset = dataset_of(100, 500)
    ordered, _ = tasks_of(dataset, imbalance=ratio)
    shuffled, _ = tasks_of(dataset, imbalance=ratio, imbalance_order="shuffled")
    sizes = counts(ordered.train)
    assert (sizes[0], sizes[-1], sum(sizes)) == (500, 5, 10_847)
    assert sorted(counts(shuffled.train), reverse=True) == sizes != counts(shuffled.train)
    assert counts(ordered.test) == [3] * 100


@given(st.integers(0, 99))
def test_a_class_returns_once_with_images_that_are_new(seed):
    tasks, _ = tasks_of(dataset_of(), seed, returning=0.25)
    assert sorted(tasks.train.rows) == list(range(200))
    for output, home in enumerate(tasks.layout.task_of_class()):
        shown = [
            int((tasks.train.labels(rows) == output).sum()) for rows in tasks.train.rows_of_task
        ]
        assert not any(shown[:home])
        assert [count for count in shown[home:] if count] == ([15, 5] if home < 4 else [20])


@given(st.integers(0, 999), st.sampled_from([0, 0.5, 1]), st.sampled_from([5, 7, 20]))
def test_si_blurry_keeps_its_definition(seed, disjoint, classes):
    dataset = dataset_of(classes)
    tasks, config = tasks_of(dataset, seed, name="si-blurry", tasks=5, disjoint=disjoint)
    sharp, _ = tasks_of(dataset, seed, name="si-blurry", tasks=5, disjoint=disjoint, blur=0)
    assert sorted(tasks.train.rows) == list(range(classes * 20))
    assert all(map(len, tasks.train.rows_of_task))
    assert sum(map(len, sharp.names())) == classes
    within_one = [name for name in tasks.class_names if sum(name in t for t in tasks.names()) == 1]
    assert len(within_one) >= int(classes * disjoint)
    pairs = zip(tasks.train.rows_of_task, sharp.train.rows_of_task, strict=True)
    moved = sum(len(np.setdiff1d(rows, home)) for rows, home in pairs)
    assert moved <= 0.1 * 20 * (classes - int(classes * disjoint))
    seen = set()
    for step in Schedule(tasks, config, seed).steps():
        seen |= set(step.batch.labels.tolist())
        assert (step.layout, step.batch.task) == (Layout((len(seen),)), None)


def test_si_blurry_has_random_sizes_and_does_blur():
    streams = [tasks_of(dataset_of(20), seed, name="si-blurry")[0] for seed in range(3)]
    assert len({tuple(map(len, tasks.train.rows_of_task)) for tasks in streams}) == 3
    assert all(sum(map(len, tasks.names())) > 20 for tasks in streams)


@pytest.mark.parametrize("test", [True, False])
def test_each_domain_is_a_task_with_every_class(test):
    dataset = dataset_of(3, 10, [0, 1, 2, 3], [0, 1, 2, 3], test)
    tasks, _ = tasks_of(dataset, name="domain-incremental", domain_order=[4, "1", 3, 2])
    assert (tasks.layout, tasks.domains) == (Layout((3, 0, 0, 0)), ["4", "1", "3", "2"])
    assert tasks.names() == [["c0", "c1", "c2"]] * 4
    for part in (tasks.train, tasks.test):
        domains = [set(part.split.domains[rows]) for rows in part.rows_of_task]
        assert domains == [{3}, {0}, {2}, {1}]
    assert test or not set(tasks.train.rows) & set(tasks.test.rows)


def test_domains_that_are_only_tested_form_one_test_set():
    tasks, _ = tasks_of(dataset_of(3, 10, [0, 2], [1, 3]), name="domain-incremental")
    assert (tasks.domains, tasks.shares_test, len(tasks.test.rows)) == (["1", "3"], True, 18)


@given(st.integers(0, 9), st.sampled_from([0, 0.2]), st.booleans(), st.booleans())
def test_no_run_reads_a_row_that_was_not_decoded(seed, validation, test, by_domain):
    dataset = dataset_of(6, 20, *([[0, 1], [0, 1]] if by_domain else [None, None]), test)
    data = {"classes": 4, "train_per_class": 5, "test_per_class": 2, "validation": validation}
    name = "domain-incremental" if by_domain else "si-blurry"
    tasks, _ = tasks_of(dataset, seed, data, name=name, imbalance=0.5)
    train, held = map(set, rows_in_use(dataset, DataConfig(source="x", **data)))
    assert set(tasks.train.rows) <= train
    assert set(tasks.test.rows) <= (train if tasks.test.split is dataset.train else held)
    assert len(train) < len(dataset.train.labels) / 2


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"task_sizes": [5, 4]}, "adds up to 9, but there are 10"),
        ({"task_sizes": [10, 0]}, "greater than 0"),
        ({"name": "domain-incremental"}, "fewer than two domains"),
        ({"name": "task-incremental", "returning": 0.5}, "Use class-incremental or task-free"),
        ({"name": "si-blurry", "task_sizes": [5, 5]}, "cannot have scenario.task_sizes"),
        ({"name": "si-blurry", "pretrain_epochs": 1}, "needs a boundary"),
        ({"imbalance": 0}, "greater than 0"),
    ],
    ids=str,
)
def test_a_stream_that_cannot_be_made_is_refused(scenario, message):
    with pytest.raises(InputError, match=message):
        tasks_of(dataset_of(), **scenario)
