from dataclasses import replace

import pytest
import torch
from small_learners import easy_batch, flat_weights, learn, small

from everlearn.optim.flat import flat_gradient


@pytest.mark.parametrize(
    ("gradient", "reference", "expected"),
    [
        ([1, -1], [0, 1], [1, 0]),
        ([1, -1], [0, 4], [1, 0]),
        ([1, 1], [0, 1], [1, 1]),
        ([1, -1], [0, 0], [1, -1]),
    ],
)
def test_only_a_conflict_is_projected(gradient, reference, expected):
    gradient, reference = torch.tensor([gradient, reference], dtype=torch.float32)
    assert small("agem").project(gradient, [reference]).tolist() == expected


@pytest.mark.parametrize("conflict", [False, True])
def test_the_step_is_one_projection_of_the_whole_stream_gradient(conflict):
    agem = small("agem", memory_per_task=10, lr=0.1)
    learn(agem, 0, 1)
    stored = easy_batch(0)
    batch = replace(stored, task=1, labels=1 - stored.labels if conflict else stored.labels)
    weights = list(agem.net.parameters())
    old, new = (
        flat_gradient(agem.cross_entropy(agem.net(each.images), each), weights)
        for each in (stored, batch)
    )
    assert (new @ old < 0) == conflict
    expected = new - (new @ old) / (old @ old) * old if conflict else new
    before = flat_weights(agem)
    agem.observe(batch)
    torch.testing.assert_close(before - flat_weights(agem), 0.1 * expected, atol=1e-4, rtol=1e-3)


def test_the_reference_is_one_draw_from_all_earlier_tasks():
    agem = small("agem", replay_size=15)
    for task in range(3):
        agem.memory.add(easy_batch(task))
    (past,) = agem.constraints(2)
    assert len(past) == 15 and set(past.labels.tolist()) == {0, 1, 2, 3}
