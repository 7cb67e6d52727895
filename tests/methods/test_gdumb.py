import pytest
import torch
from colour_runs import COLOURS, pairs, run
from hypothesis import given
from hypothesis import strategies as st
from replay_tools import changed, noise, tiny, weights

from everlearn.core.flops import counting
from everlearn.core.layout import Layout
from everlearn.core.seeding import generator
from everlearn.memory.balanced import Balanced
from everlearn.methods.gdumb import cut_and_mix, schedule


def sampled(capacity, *batches):
    memory = Balanced(capacity, 1, seed=0)
    memory.grow(Layout((4,)))
    for labels in batches:
        batch = noise(labels, size=1)
        batch.images[:] = batch.labels.view(-1, 1, 1, 1)
        memory.add(batch)
    return memory.read(memory.filled())


def test_three_classes_in_turn_share_the_memory_evenly():
    batches = [[label] * 10 for label in range(3) for _ in range(10)]
    assert sampled(12, *batches).labels.bincount().tolist() == [4, 4, 4]


def test_a_class_at_its_quota_is_refused_although_there_is_room():
    assert sampled(12, [0] + [1] * 20).labels.bincount().tolist() == [1, 6]


@given(st.integers(0, 6), st.lists(st.lists(st.integers(0, 3), min_size=1), max_size=3))
def test_the_memory_keeps_its_size_its_labels_and_every_class_that_fits(capacity, batches):
    stored, seen = sampled(capacity, *batches), {label for each in batches for label in each}
    assert len(stored) <= capacity
    assert stored.images[:, 0, 0, 0].tolist() == stored.labels.tolist()
    assert len(stored.labels.unique()) == min(capacity, len(seen))


def test_the_stream_causes_no_step_and_the_end_of_a_task_pays_for_the_training():
    learner = tiny("gdumb", epochs=2)
    work = []
    for action in (lambda: learner.observe(noise([0, 1] * 3, 0)), lambda: learner.end_task(0)):
        with counting() as tally:
            action()
        work.append(tally.flops)
    with counting() as one_pass:
        learner(noise([0, 1] * 3).images)
    assert work == [0, 2 * 3 * one_pass.flops]
    assert changed(weights(learner.initial), weights(learner.net))
    assert learner.trained() is learner.net


def test_an_evaluation_owes_nothing_to_the_network_of_an_earlier_one():
    answers = []
    for corrupt in (False, True):
        learner = tiny("gdumb", epochs=2)
        learner.observe(noise([0, 1] * 3, 0))
        learner.end_task(0)
        for weight in learner.trained().parameters() if corrupt else ():
            weight.data.fill_(torch.nan)
        learner.observe(noise([2, 3] * 3, 1))
        answers.append(learner(noise([0, 1]).images))
    assert torch.equal(*answers)


@pytest.mark.parametrize(
    ("epoch", "share"), [(0.5, 0.5), (1, 1), (1.5, 0.505), (2, 1), (3, 0.505), (31.999, 0.01)]
)
def test_the_schedule_warms_up_then_restarts_at_powers_of_two(epoch, share):
    assert schedule(epoch) == pytest.approx(share, abs=1e-6)


@given(st.integers(0, 999))
def test_cutmix_reports_the_share_that_it_pasted(seed):
    mixed, share = cut_and_mix(torch.zeros(2, 3, 5, 8), torch.ones(2, 3, 5, 8), generator(seed))
    assert share == pytest.approx(mixed.mean().item())


def test_training_costs_the_same_where_tasks_are_hidden_or_evaluations_frequent(tmp_path):
    settings = {"model__width": 4, "method__epochs": 1, "scenario__tasks": 2}
    told, hidden = (
        run(pairs(COLOURS[:4]), tmp_path / scenario, "gdumb", scenario, **settings, **more)["cost"]
        for scenario, more in [("class-incremental", {}), ("task-free", {"run__evaluate_every": 4})]
    )
    assert hidden["train_flops"] == told["train_flops"] > 0
    assert hidden["trainable_parameters"] == told["trainable_parameters"] > 0
