import pytest
import torch
from small_learners import easy_batch, small

from everlearn import Batch, InputError, Layout
from everlearn.methods.registry import get_method

PIXELS = easy_batch(0).images


@pytest.mark.parametrize("images", [PIXELS / 255, PIXELS / 127.5 - 1, (PIXELS - 120.0) / 60])
def test_scaled_and_standardised_images_are_refused(images):
    with pytest.raises(InputError, match="from 0 to 255"):
        Batch(images, torch.zeros(10, dtype=torch.int64))
    with pytest.raises(InputError, match="from 0 to 255"):
        small("finetune")(images=images)


def test_float_pixels_from_0_to_255_are_read_as_bytes_are():
    learner = small("finetune")
    for images in (PIXELS, 0 * PIXELS, PIXELS[:0]):
        assert torch.equal(learner(images.float()), learner(images))


@pytest.mark.parametrize("name", ["er-ring", "gem", "agem", "ctn"])
def test_a_task_that_was_never_declared_is_named(name):
    batch = Batch(PIXELS, easy_batch(0).labels, task=1)
    with pytest.raises(InputError, match=r"task 1.*Layout\(\(2, 0\)\)"):
        small(name, tasks=1).observe(batch)


@pytest.mark.parametrize("name", ["finetune", "independent"])
def test_a_task_that_adds_no_classes_predicts_the_earlier_ones(name):
    learner = small(name, tasks=1)
    learner.grow(Layout((2, 0, 1)))
    logits = learner(PIXELS, 1)
    assert logits[:, :2].isfinite().all() and logits[:, :2].all() and logits[:, 2].isneginf().all()


@pytest.mark.parametrize(
    ("name", "given", "scenario", "expected"),
    [
        ("er", {}, "class-incremental", {"memory_size": 32}),
        ("agem", {}, "class-incremental", {"memory_per_task": 10}),
        ("mufan", {}, "blurry", {"memory_per_task": 10}),
        ("mufan", {}, "task-free", {"memory_size": 32}),
        ("mir", {}, "blurry", {"memory_size": 32}),
        ("mir", {"memory_per_task": 5}, "blurry", {"memory_per_task": 10}),
        ("ewc", {"lr": 0.5}, "blurry", {"lr": 0.5}),
    ],
)
def test_a_budget_sets_the_memory_that_is_in_use(name, given, scenario, expected):
    kind = get_method(name)
    assert kind.fit_budget(kind.Config(**given), 32, scenario, 3) == kind.Config(**expected)


def test_a_budget_too_small_for_a_ring_in_each_task_is_refused():
    kind = get_method("gem")
    with pytest.raises(InputError, match="at least 3"):
        kind.fit_budget(kind.Config(), 2, "class-incremental", 3)
