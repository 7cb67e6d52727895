import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn.experiments.metrics import accuracy_matrix, matrix_metrics, stream_metrics


def point(task, accuracy, ends_task=False, periodic=True):
    return {"task": task, "accuracy": accuracy, "ends_task": ends_task, "periodic": periodic}


@pytest.mark.parametrize(
    ("matrix", "first", "expected"),
    [
        ([[90], [95, 80], [50, 60, 70]], 0, (60, 32.5, 80, -30)),
        ([[90], [95, 80], [50, 60, 70]], 1, (65, 20, 75, -20)),
        ([[90], [95, 80]], 0, (87.5, -5, 85, 5)),
        ([[90]], 0, (90, None, 90, None)),
        ([[None], [40, 60]], 0, (50, None, None, None)),  # joint training
        ([[None], [None, None]], 0, (None, None, None, None)),  # no test images
        ([[None], [None, 80], [None, 60, 70]], 0, (65, 20, 75, -20)),
    ],
)
def test_by_hand(matrix, first, expected):
    assert tuple(matrix_metrics(matrix, first).values()) == expected


@given(st.integers(2, 6), st.randoms())
def test_forgetting_is_at_least_the_loss_since_learning(tasks, random):
    matrix = [[random.uniform(0, 100) for _ in range(task + 1)] for task in range(tasks)]
    found = matrix_metrics(matrix)
    assert found["fm"] >= -found["bwt"] - 1e-9
    assert found["acc"] == pytest.approx(found["la"] + found["bwt"] * (tasks - 1) / tasks)


def test_anytime_and_worst_case_by_hand():
    curve = [
        point(0, [10]),  # still being learned, so not a low
        point(0, [90], ends_task=True, periodic=False),
        point(1, [30, 50]),  # the dip after the switch
        point(1, [80, 70], ends_task=True, periodic=False),
        point(2, [60, 60, 90], ends_task=True),
    ]
    assert accuracy_matrix(curve, 3) == [[90], [80, 70], [60, 60, 90]]
    expected = {"anytime_acc": 40, "min_acc": 45, "worst_case_acc": 90 / 3 + 45 * 2 / 3}
    assert stream_metrics(curve) == expected
    assert stream_metrics([point(1, [40, 60])])["worst_case_acc"] is None  # joint training
    assert set(stream_metrics(curve[1:2]).values()) == {None}
