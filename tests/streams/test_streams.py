import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from everlearn import InputError, Layout
from everlearn.core.layout import SCENARIOS
from everlearn.data.cache import Dataset, Split
from everlearn.data.config import DataConfig
from everlearn.streams.config import ScenarioConfig
from everlearn.streams.schedule import Schedule
from everlearn.streams.splitting import split_into_tasks

NAMES = ["7", "3", "42", "10"]


def split(counts, mark):
    """Red spells the class's name, green the image's number in it, and blue the split."""
    pixels = [(int(NAMES[c]), n, mark) for c, count in enumerate(counts) for n in range(count)]
    labels = np.repeat(np.arange(len(counts)), counts)
    return Split(np.array(pixels, dtype=np.uint8).reshape(-1, 3, 1, 1), labels)


def tasks_of(counts=(20,) * 4, test=(5,) * 4, data=None, seed=0, **scenario):
    dataset = Dataset(NAMES, split(counts, 0), split(test, 1) if test else None, "", [])
    config = ScenarioConfig(**scenario)
    return split_into_tasks(
        dataset, DataConfig(**{"source": "x", **(data or {})}), config, seed
    ), config


def stream_of(seed=0, joint=False, **arguments):
    return Schedule(*tasks_of(seed=seed, **arguments), seed, joint)


def pictures(images):
    return [tuple(image.flatten().tolist()) for image in images]


def held(part):
    return set(pictures(part.images(part.rows)))


@given(
    st.lists(st.integers(1, 30), min_size=4, max_size=4),
    st.sampled_from(SCENARIOS),
    st.integers(1, 4),
    st.integers(0, 9),
    st.booleans(),
)
def test_every_image_arrives_once_under_its_own_name(counts, name, tasks, seed, joint):
    stream = stream_of(seed, joint, counts=counts, name=name, tasks=tasks, class_order="shuffled")
    steps, seen = list(stream.steps()), []
    for batch, layout, *_ in steps:
        names = [stream.tasks.class_names[label] for label in batch.labels]
        assert names == [str(red) for red, _, _ in pictures(batch.images)]
        assert batch.labels.max() < layout.classes
        seen += pictures(batch.images)
    assert len(set(seen)) == len(seen) == sum(counts)
    assert len(steps) == len(stream)
    for whole, resumed in zip(steps[2:], stream.steps(2), strict=True):
        assert torch.equal(whole.batch.images, resumed.batch.images)
        assert whole[1:] == resumed[1:]


def test_what_each_scenario_reveals():
    first, *_, last = stream_of(name="class-incremental").steps()
    assert (first.layout, first.batch.task, first.batch.progress) == (Layout((2,)), 0, 0)
    assert (last.layout, last.batch.task, last.batch.progress) == (Layout((2, 2)), 1, 1)
    assert next(stream_of(declare_classes=True).steps()).layout == Layout((2, 2))
    for batch, layout, *_ in stream_of(name="task-free").steps():
        assert (batch.task, batch.progress, layout.tasks) == (None, None, 1)


def test_a_task_does_not_end_on_a_tiny_batch():
    steps = stream_of(counts=(20, 21, 5, 6)).steps()
    assert [len(step.batch) for step in steps] == [9, 8, 8, 8, 8, 6, 5]


def test_class_orders():
    def order(seed=0, **scenario):
        return tasks_of(seed=seed, **scenario)[0].class_names

    assert order() == NAMES
    assert order(class_order=["42", "3", "10", "7"]) == ["42", "3", "10", "7"]
    assert order(class_order=[3, 2, 1, 0]) == NAMES[::-1]
    assert order(1, class_order="shuffled") == order(1, class_order="shuffled")
    assert len({tuple(order(seed, class_order="shuffled")) for seed in range(5)}) > 1
    assert order(data={"classes": 2}) == NAMES[:2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"class_order": ["7", "7", "3", "42"]}, "each of the 4 classes once"),
        ({"class_order": ["7", "3", "42", "100"]}, "Did you mean '10'"),
        ({"tasks": 5}, "4 classes into 5 tasks"),
        ({"data": {"classes": 9}}, "has 4"),
        ({"tasks": 1, "pretrain_epochs": 1}, "two tasks"),
    ],
)
def test_impossible_protocols_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        tasks_of(**arguments)


def test_validation_never_touches_the_test_set():
    tuning, _ = tasks_of(data={"validation": 0.25})
    assert {blue for _, _, blue in held(tuning.test)} == {0}
    assert (len(held(tuning.test)), len(held(tuning.train) - held(tuning.test))) == (20, 60)
    # Nor the held-out share that stands in for a missing one.
    final, _ = tasks_of(test=None)
    tuning, _ = tasks_of(test=None, data={"validation": 0.25}, seed=1)
    assert len(held(final.test)) == 16
    assert held(tuning.train) | held(tuning.test) == held(final.train)
    assert not held(final.train) & held(final.test)


def test_samples_per_class_and_classes_without_test_images():
    tasks, _ = tasks_of(test=(5, 0, 5, 5), data={"train_per_class": 3, "test_per_class": 2})
    assert (len(held(tasks.train)), len(held(tasks.test))) == (12, 6)
    assert tasks.warnings == ["No image to evaluate on for: 3."]


def test_a_task_of_one_class_is_flagged_where_it_cannot_be_wrong():
    assert "always scores 100%" in tasks_of(tasks=3)[0].warnings[0]
    assert tasks_of(tasks=3, name="class-incremental")[0].warnings == []


def test_a_copy_that_cannot_be_the_named_set_is_flagged():
    tasks, _ = tasks_of(data={"source": "cifar100"})
    assert tasks.warnings == ["cifar100 has 100 classes, but the copy here has 4."]


def test_a_blurry_task_is_foreign_by_the_share_that_does_not_return():
    steps = list(stream_of(counts=(250,) * 4, name="blurry", tasks=4).steps())
    foreign = sum(int((step.batch.labels != step.task).sum()) for step in steps)
    assert foreign / 1000 == pytest.approx(0.2 * 3 / 4, abs=0.02)
    assert [step.ends_task for step in steps] == ([False] * 24 + [True]) * 4


def test_a_pretrained_task_is_not_blurred():
    steps = stream_of(counts=(100,) * 3, name="blurry", tasks=3, pretrain_epochs=1).steps()
    met = {(step.task, label) for step in steps for label in step.batch.labels.tolist()}
    assert met == {(0, 0), (1, 1), (1, 2), (2, 1), (2, 2)}


def test_pretraining_and_epochs_are_orderings():
    steps = list(
        stream_of(pretrain_epochs=3, pretrain_batch_size=40, epochs=2, batch_size=20).steps()
    )
    shown = [(batch.phase, batch.task, batch.epoch, len(batch)) for batch, *_ in steps]
    assert shown == [
        *[("pretrain", 0, epoch, 40) for epoch in range(3)],
        *[("online", 1, epoch, 20) for epoch in (0, 0, 1, 1)],
    ]
    assert not torch.equal(steps[0].batch.images, steps[1].batch.images)
