import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.memory.balanced import BalancedReservoir
from everlearn.memory.reservoir import Reservoir
from everlearn.memory.ring import Ring


def numbered(ids, task=None, **extra):
    """Each image's pixels spell its id, and its label is the id modulo 7."""
    ids = torch.tensor(list(ids))
    return Batch(ids.to(torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, 2, 2), ids % 7, task, **extra)


def ids(replay):
    return replay.images[:, 0, 0, 0].tolist()


def grown(memory, *sizes):
    memory.grow(Layout(sizes))
    return memory


def test_a_ring_keeps_the_latest_and_leaves_other_tasks_alone():
    ring = grown(Ring(5, 2, 0), 3, 4)
    ring.add(numbered([100, 101], task=0))
    for start in range(0, 12, 3):
        ring.add(numbered(range(start, start + 3), task=1))
    assert sorted(ids(ring.read(ring.of_task(1)))) == [7, 8, 9, 10, 11]
    assert sorted(ids(ring.sample(50, before=1))) == [100, 101]
    assert ids(ring.sample(50, before=0)) == []


@given(st.sampled_from([0, 1, 2, 5, 300]), st.lists(st.integers(1, 40), max_size=6), st.booleans())
def test_never_over_capacity_no_duplicate_no_unfilled_slot(capacity, batches, ring):
    memory = grown((Ring if ring else Reservoir)(capacity, 2, 0), 7)
    seen = 0
    for size in batches:
        memory.add(numbered(range(seen + 1, seen + 1 + size), task=0))
        seen += size
    replay = memory.sample(1000)
    assert len(set(ids(replay))) == len(replay) == min(capacity, seen)
    assert 0 not in ids(replay)
    assert replay.labels.tolist() == [number % 7 for number in ids(replay)]


def test_every_image_is_as_likely_to_stay_in_a_reservoir():
    kept = torch.zeros(20)
    for seed in range(400):
        memory = grown(Reservoir(4, 2, seed), 7)
        for start in (0, 10):
            memory.add(numbered(range(start, start + 10)))
        kept[ids(memory.sample(4))] += 1
    assert (kept / 400 - 0.2).abs().max() < 0.07  # 3.5 standard deviations


def test_logits_stay_with_their_image_through_eviction_and_growth():
    memory = Reservoir(5, 2, 0, keeps_logits=True)
    for step, classes in enumerate([2, 3, 6]):
        batch = numbered(range(step * 6, step * 6 + 6))
        grown(memory, classes).add(batch, batch.images[:, 0, 0, :1].float().expand(-1, classes))
    replay = memory.sample(5)
    assert len({number // 6 for number in ids(replay)}) > 1
    for number, logits, recorded in zip(ids(replay), replay.logits, replay.recorded, strict=True):
        assert logits[recorded].tolist() == [number] * [2, 3, 6][number // 6]


def test_an_evicted_image_takes_its_targets_with_it():
    ring = grown(Ring(1, 2, 0, keeps_logits=True), 7)
    ring.record(ring.add(numbered([1], task=0)), torch.ones(1, 7))
    assert ring.sample(1).recorded.all()
    ring.add(numbered([2], task=0))
    assert not ring.sample(1).recorded.any()


def test_a_part_filled_memory_is_not_reloaded_as_full():
    memory, loaded = grown(Reservoir(200, 2, 0), 7), grown(Reservoir(200, 2, 0), 7)
    memory.add(numbered(range(30)))
    loaded.load_state_dict(memory.state_dict())
    assert (len(loaded.sample(200)), loaded.seen.value) == (30, 30)


@pytest.mark.parametrize("kind", [Ring, Reservoir])
def test_later_epochs_store_nothing(kind):
    memory = grown(kind(10, 2, 0), 7)
    for epoch in range(3):
        memory.add(numbered([1, 2], task=0, epoch=epoch))
    assert len(memory) == 2


def test_a_balanced_reservoir_samples_each_class_uniformly():
    """Class 0 arrives as 36 images and class 1 as 8, and each keeps 4."""
    stream = [*range(0, 252, 7), *range(1, 57, 7)]
    early = []
    for seed in range(200):
        memory = grown(BalancedReservoir(8, 2, seed), 7)
        for start in range(0, len(stream), 4):
            memory.add(numbered(stream[start : start + 4]))
        kept = memory.sample(100)
        assert kept.labels.bincount().tolist() == [4, 4]
        early += [(number % 7, number < (126, 29)[number % 7]) for number in ids(kept)]
    for label in (0, 1):
        assert early.count((label, True)) / 800 == pytest.approx(0.5, abs=0.06)


def test_logits_for_a_memory_that_keeps_none_name_the_missing_argument():
    with pytest.raises(ValueError, match="keeps_logits=True"):
        grown(Reservoir(4, 2, 0), 7).add(numbered([1, 2]), torch.zeros(2, 7))
