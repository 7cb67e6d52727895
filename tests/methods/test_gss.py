import pytest
import torch
from small_learners import SIZE, changed, copy_state, easy_batch, small

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.memory.scored import Scored

# The injected gradient of each label.
EAST, WEST, NORTH, SOUTH_WEST, NOTHING = range(5)
GRADIENTS = torch.tensor([[1, 0], [-1, 0], [0, 1], [-0.6, -0.8], [0, 0]])


def labelled(*labels):
    images = torch.zeros(len(labels), 3, SIZE, SIZE, dtype=torch.uint8)
    return Batch(images, torch.tensor(labels))


def holding(*labels, **settings):
    gss = small("gss", **{"memory_size": len(labels), **settings})
    gss.direction = lambda batch: torch.nn.functional.normalize(
        GRADIENTS[batch.labels].mean(0), dim=0
    )
    gss.select(labelled(*labels))
    return gss


def test_a_full_memory_refuses_a_duplicate_and_always_admits_the_opposite():
    gss = holding(*[EAST] * 5)
    for _ in range(20):
        before = copy_state(gss.memory)
        gss.select(labelled(EAST))
        assert changed(gss.memory, before) == {"dice.rolls._extra_state"}
    gss.select(labelled(WEST, WEST))
    assert sorted(gss.memory.labels.tolist()) == [EAST] * 3 + [WEST] * 2
    assert gss.memory.scores.tolist() == [float(label == EAST) for label in gss.memory.labels]


def test_until_it_is_full_everything_is_stored_with_its_cosine_plus_one():
    gss = holding(EAST, memory_size=5)
    gss.select(labelled(EAST, NORTH, SOUTH_WEST, NOTHING, EAST))
    assert gss.memory.labels.tolist() == [EAST, EAST, NORTH, SOUTH_WEST, NOTHING]
    assert gss.memory.scores.tolist() == pytest.approx([1, 2, 1, 0.4, 1])


def test_the_nearest_known_direction_counts():
    similarity = holding(EAST).similarity(labelled(SOUTH_WEST), list(GRADIENTS[:3]))
    assert similarity == pytest.approx(0.6)


def challenge(stored, score, seed):
    """The slot that a challenger with this score wins, or None."""
    memory = Scored(len(stored), SIZE, seed)
    memory.grow(Layout((2,)))
    memory.add(labelled(*[0] * len(stored)), torch.tensor(stored))
    memory.add(labelled(1), torch.tensor([score]))
    return int(memory.labels.argmax()) if memory.labels.any() else None


def test_victims_and_replacements_follow_the_scores():
    # Drawn 0, 1/4 and 3/4 of the time, and then lost with odds of 1/2 and 3/4.
    outcomes = [challenge([0, 0.5, 1.5], 0.5, seed) for seed in range(400)]
    shares = [outcomes.count(slot) / 400 for slot in range(3)]
    assert shares[0] == 0 and shares[1:] == pytest.approx([1 / 8, 9 / 16], abs=0.06)


def test_scores_that_are_all_zero_still_give_a_victim():
    assert challenge([0.0, 0.0], 0.0, seed=0) is not None
    assert challenge([0.0, 0.0], 1.0, seed=0) is None


def test_a_batch_larger_than_the_memory_fits():
    gss = holding(EAST, EAST, EAST, memory_size=2)
    gss.select(labelled(WEST, WEST, WEST))
    assert gss.memory.labels.tolist() == [WEST, WEST]


def test_selection_leaves_the_network_alone():
    gss = small("gss", updates=1, memory_size=15)
    gss.observe(easy_batch(0))
    before = copy_state(gss.net)
    gss.select(easy_batch(1))
    assert len(gss.memory) == 15 and not changed(gss.net, before) and gss.net.training


def test_stream_and_replay_take_separate_steps():
    gss, steps = small("gss", updates=2), []
    gss.memory.add(easy_batch(0), torch.ones(10))
    gss.step = lambda losses: steps.append(list(losses)) or losses
    gss.observe(easy_batch(1, epoch=1))
    assert steps == [["stream"], ["replay"]] * 2
    assert len(gss.memory) == 10  # a repeated image is not stored again
