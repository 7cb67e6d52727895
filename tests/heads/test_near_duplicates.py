import numpy as np
import pytest
from made_up_embeddings import VIEWS, around, things

from everlearn.heads.duplicates import choose_held_out, is_whole, near_duplicates, weights_of


def groups_of(embeddings):
    return near_duplicates(embeddings, np.arange(len(embeddings)), VIEWS)


def test_a_long_recording_among_photos_is_one_group_in_any_order():
    photos = around(things(1), 30, 1, seed=1)[0]
    embeddings = np.concatenate([photos, around(photos[:1], 3000, 0.1, seed=2)[0]])
    groups = groups_of(embeddings)
    assert groups.tolist() == [*range(30), *[0] * 3000]
    order = np.random.default_rng(0).permutation(len(embeddings))
    assert near_duplicates(embeddings[order], order, VIEWS).tolist() == groups[order].tolist()


def test_a_slow_pan_is_one_group_although_its_ends_differ():
    start, end = things(2)
    path = start + np.linspace(0, 1, 60)[:, None] * (end - start)
    assert not groups_of(around(path, 1, 0.01, seed=1)[0]).any()


def test_similar_parts_are_distinct_unless_they_are_almost_identical():
    assert groups_of(around(things(1), 16, 0.25, seed=1)[0]).tolist() == list(range(16))
    assert not groups_of(around(things(1), 16, 0.05, seed=1)[0]).any()


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([1, 1, 1], [1, 1, 1]),
        ([20], [1]),
        ([2000], [1 / 64]),
        ([100, 16], [1 / 8, 1]),
        ([2000, 5, 4, *[1] * 27], [1 / 512, 1 / 2, *[1] * 28]),
    ],
)
def test_weights_by_hand(sizes, expected):
    groups = np.repeat(np.arange(len(sizes))[::-1] * 7, sizes)
    assert weights_of(groups).tolist() == np.repeat(expected, sizes).tolist()


@pytest.mark.parametrize("size", [1, 2, 5, 33, 256, 257, 5000])
@pytest.mark.parametrize("others", [0, 1, 40])
def test_groups_are_chosen_whole_or_known_not_to_be(size, others):
    groups = np.repeat(np.arange(1 + others), [size, *[1] * others])
    rows = choose_held_out(np.zeros_like(groups), groups, np.arange(len(groups)))
    taken = rows[groups[rows] == 0]
    assert len(taken) == (size if size <= 256 else 16)
    assert is_whole(len(taken), weights_of(groups)[taken].sum()) == (len(taken) == size)


def test_a_small_class_is_held_out_among_large_ones():
    labels = np.repeat([0, 1, 2], [5000, 5000, 6])
    rows = choose_held_out(labels, np.arange(len(labels)), np.arange(len(labels)))
    assert np.bincount(labels[rows]).tolist() == [247, 247, 6]
