import math

import pytest
import torch

from everlearn.core.layout import Layout
from everlearn.losses.distillation import distillation
from everlearn.losses.relations import relate, task_pairs
from everlearn.nn.head import Head


def test_distillation_by_hand():
    # At temperature 2 the teacher says (3/4, 1/4) and the student (1/2, 1/2).
    teacher = torch.tensor([[2 * math.log(3), 0, 99], [1, 2, 3]])
    student = torch.tensor([[1.0, 1, -99], [5, 0, 0]], requires_grad=True)
    among = torch.tensor([[True, True, False], [False, False, False]])
    loss = distillation(student, teacher, among, 2)
    assert loss.item() == pytest.approx((0.75 * math.log(1.5) + 0.25 * math.log(0.5)) / 2)
    loss.backward()
    assert student.grad.flatten().tolist() == pytest.approx([-1 / 16, 1 / 16, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("cosine", [0.0, 1, -1]), ("l2", [5, 3, 4]), ("arccos", [0.5, 1, 0])],
)
def test_relations_by_hand(metric, expected):
    rows = torch.tensor([[3.0, 0]], requires_grad=True)
    relations = relate(rows, torch.tensor([[0.0, 4], [6, 0], [-1, 0]]), metric)
    assert relations[0].tolist() == pytest.approx(expected, abs=1e-3)
    relations.sum().backward()
    assert rows.grad.isfinite().all()


def test_pairs_of_equations_2_16_and_17():
    assert task_pairs([1, 2, 3, 4], "consecutive") == [(1, 2), (2, 3), (3, 4)]
    assert task_pairs([1, 2, 3, 4], "first") == [(1, 2), (1, 3), (1, 4)]
    assert task_pairs([1, 2, 3, 4], "last") == [(4, 2), (4, 3)]
    assert task_pairs([], "last") == task_pairs([1], "consecutive") == []


def test_a_head_is_the_same_however_it_grew():
    at_once, in_steps = Head(4, seed=0), Head(4, seed=0)
    at_once.grow(Layout((2, 1, 3)).classes)
    for classes in (2, 3, 6):
        in_steps.grow(classes)
    assert torch.equal(at_once.weight, in_steps.weight)
    assert len(at_once.weight.unique()) == 24
