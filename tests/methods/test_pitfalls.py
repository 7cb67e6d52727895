"""Faults that comparable libraries have had, ruled out for every method."""

import pytest
import torch
from method_sizes import known_settings, sizes

from everlearn import Batch, InputError, Layout, build_learner
from everlearn.core.flops import counting
from everlearn.methods.registry import get_method, method_names
from everlearn.nn.head import Head
from everlearn.testing.easy_stream import easy_images

ONE_STEP = dict.fromkeys(["updates", "rounds", "slow_rounds", "slow_updates"], 1)
MEMORY_KEYS = {"memory_size", "memory_per_task"}
WITH_MEMORY = [
    name for name in method_names() if MEMORY_KEYS & {*get_method(name).Config.model_fields}
]
WITH_OPTIMIZER = [
    name
    for name in method_names()
    if "optimizer" in get_method(name).Config.model_fields and name != "hat"  # which refuses them
]


def small(name, scenario=None, **method):
    own = sizes(name)
    return build_learner(
        name,
        scenario or get_method(name).scenarios[0],
        method=own["method"] | known_settings(name, ONE_STEP | method),
        model={"width": 4} | own["model"],
        image_size=own["image_size"],
    )


def batch_of(learner, labels, task, step=0, **extra):
    labels = torch.tensor(labels)
    images = easy_images(labels, learner.setup.image_size, step)
    return Batch(images, labels, task, progress=0.5, **extra)


def output_biases(learner):
    heads = (part for part in learner.modules() if isinstance(part, Head))
    return [head.bias.detach().clone() for head in heads if head.bias.requires_grad]


def reloaded(learner):
    return learner.restore(learner.config, learner.setup, learner.layout, learner.state_dict())


@pytest.mark.parametrize("name", method_names())
def test_growing_by_two_one_and_three_classes_with_a_reload_between(name):
    learner = reloaded(small(name))  # even a learner with no class can be saved
    for task, labels in enumerate([[0, 1], [2], [3, 4, 5]]):
        learner.grow(Layout((2, 1, 3)[: task + 1]))
        batch = batch_of(learner, labels, task)
        with torch.no_grad():
            before = learner(batch.images, task)  # of classes never seen
        assert before.shape == (len(labels), labels[-1] + 1)
        assert not before.isnan().any()
        biases = output_biases(learner)
        assert all(loss.isfinite() for loss in learner.observe(batch).values())
        learner.end_task(task)
        if task == 2 and biases:  # the new outputs themselves learn, not only the trunk
            assert any(
                (old != new)[3:].all()
                for old, new in zip(biases, output_biases(learner), strict=False)
            )
        learner = reloaded(learner)
    with torch.no_grad():
        assert (learner(batch.images, 2) != before)[:, 3:].all()
        with pytest.raises(InputError, match="no task 3"):
            learner(batch.images, 3)


@pytest.mark.parametrize("name", WITH_MEMORY)
@pytest.mark.parametrize("capacity", [0, 1])
def test_memories_of_none_and_one(name, capacity):
    learner = small(name, **dict.fromkeys(MEMORY_KEYS, capacity))
    learner.grow(Layout((2, 2, 2)))
    for task in range(3):
        losses = learner.observe(batch_of(learner, [2 * task, 2 * task + 1], task))
        learner.end_task(task)
        assert all(loss.isfinite() for loss in losses.values())
    assert all(tensor.isfinite().all() for tensor in learner.state_dict().values())


@pytest.mark.parametrize("name", ["mufan", "dualnet"])  # their memory is then of another kind
@pytest.mark.parametrize("capacity", [0, 1, 4])
def test_a_task_free_reservoir_survives_growth_and_reloads(name, capacity):
    learner = small(name, "task-free", memory_size=capacity, classes_per_task=1)
    for labels in ([0, 1], [2, 2], [3, 4, 5]):
        learner.grow(Layout((labels[-1] + 1,)))
        losses = learner.observe(batch_of(learner, labels, None))
        assert all(loss.isfinite() for loss in losses.values())
        learner = reloaded(learner)
    assert len(learner.memory.filled()) == capacity


@pytest.mark.parametrize("name", WITH_MEMORY)
def test_work_and_state_stop_growing_once_the_memory_is_full(name):
    learner = small(name, **dict.fromkeys(MEMORY_KEYS, 4))
    learner.grow(Layout((2, 2)))
    work, size = [], []
    for step in range(12):
        task = min(step // 2, 1)
        with counting() as tally:
            learner.observe(batch_of(learner, [2 * task, 2 * task + 1] * 2, task, step))
        if step == 1:
            learner.end_task(0)
        work.append(tally.flops)
        size.append(sum(tensor.nbytes for tensor in learner.state_dict().values()))
    assert max(work[8:]) <= max(work[4:8])
    assert any(work[8:]) == (name != "gdumb")  # which takes no step on the stream
    assert size[-1] == size[4]


@pytest.mark.parametrize("name", WITH_MEMORY)
def test_a_learner_keeps_no_hold_on_the_images_that_it_was_shown(name):
    states = []
    for wiped in (False, True):
        learner = small(name)
        learner.grow(Layout((2, 2)))
        for task in range(2):
            batch = batch_of(learner, [2 * task, 2 * task + 1] * 2, task)
            learner.observe(batch)
            if wiped:
                batch.images.zero_()
                batch.labels.zero_()
            learner.end_task(task)
        states.append(learner.state_dict())
    assert all(map(torch.equal, states[0].values(), states[1].values()))


@pytest.mark.parametrize("name", WITH_MEMORY)
def test_a_budget_is_filled_and_never_passed(name):
    usual = small(name)
    config = usual.fit_budget(usual.config, 10, usual.setup.scenario, tasks=2)
    learner, stored = type(usual)(config, usual.setup), []
    learner.grow(Layout((2, 2)))
    for task in range(2):
        learner.observe(batch_of(learner, [2 * task, 2 * task + 1] * 4, task))
        stored.append(learner.stored_images())
        learner.end_task(task)
    assert max(stored) <= learner.stored_images() == 10


@pytest.mark.parametrize("name", [n for n in method_names() if not get_method(n).needs_new_classes])
def test_tasks_that_add_no_classes(name):
    scenarios = get_method(name).scenarios
    scenario = "class-incremental" if "class-incremental" in scenarios else scenarios[0]
    learner = small(name, scenario)
    for task in range(3):
        learner.grow(Layout((2, 0, 0)[: task + 1]))
        batch = batch_of(learner, [0, 1, 0, 1], task, task)
        assert all(loss.isfinite() for loss in learner.observe(batch).values())
        learner.end_task(task)
    with torch.no_grad():
        assert learner(batch.images).isfinite().all() and learner(batch.images, 2).isfinite().all()


@pytest.mark.parametrize("name", WITH_OPTIMIZER)
def test_the_optimiser_is_used_and_survives_growth_and_a_reload(name):
    def final_state(reloads, **method):
        learner = small(name, **method)
        for task in range(2):
            learner.grow(Layout((2, 2)[: task + 1]))
            learner.observe(batch_of(learner, [2 * task, 2 * task + 1] * 2, task))
            learner = reloaded(learner) if reloads else learner
            learner.end_task(task)
        return learner.state_dict()

    adamw = {"optimizer": "adamw", "weight_decay": 0.1}
    unbroken, other = final_state(False, **adamw), final_state(False, optimizer="sgd")
    torch.testing.assert_close(final_state(True, **adamw), unbroken, rtol=0, atol=0)
    assert any(not other[key].equal(unbroken[key]) for key in other if key.endswith("weight"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", ["mufan", "er-ring"])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_an_update_on_cuda_never_waits_for_the_device(name, bfloat16):
    learner = small(name).cuda()
    learner.grow(Layout((2, 2, 2)))
    for task in (0, 1, 2, 2):
        batch = batch_of(learner, [2 * task, 2 * task + 1] * 5, task).to(torch.device("cuda"))
        warmed_up = bool(learner.memory.of_task(task))
        torch.cuda.set_sync_debug_mode("error" if warmed_up else "default")
        try:
            with torch.autocast("cuda", torch.bfloat16, enabled=bfloat16, cache_enabled=False):
                losses = learner.observe(batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        if task < 2:
            learner.end_task(task)
    assert all(loss.isfinite() for loss in losses.values())
