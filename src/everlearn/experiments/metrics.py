"""Summaries of accuracies. Every value is in percent, and None where it is undefined."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NotRequired, TypedDict

Scores = list[float | None]


class CurvePoint(TypedDict):
    images: int
    """How many stream images had been shown."""
    task: int
    ends_task: bool
    periodic: bool
    accuracy: Scores
    """On each task up to `task`."""
    task_accuracy: Scores
    """The same, with only each image's own task's classes competing."""
    overall: NotRequired[float | None]
    """On the images of all scored tasks so far, pooled. Release 0.1.0 did not record it."""


def mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def accuracy_matrix(curve: Sequence[CurvePoint], tasks: int) -> list[Scores]:
    """Row i is the accuracy on tasks up to i, after task i. Joint training has only the last."""
    after = {point["task"]: point["accuracy"] for point in curve if point["ends_task"]}
    return [after.get(task, [None] * (task + 1)) for task in range(tasks)]


def summarise_run(
    curve: Sequence[CurvePoint], tasks: int, first: int = 0, pooled: bool = False
) -> dict[str, float | None]:
    """All metrics. With `pooled`, as on Si-Blurry, ACC weighs images alike instead of tasks."""

    def overall(point: CurvePoint) -> float | None:
        return point.get("overall", mean(point["accuracy"][first:]))

    ends = [point for point in curve if point["ends_task"] and point["task"] >= first]
    found = {
        **matrix_metrics(accuracy_matrix(curve, tasks), first),
        "task_acc": mean(curve[-1]["task_accuracy"][first:]),
        **stream_metrics(curve, first),
        "overall_acc": overall(curve[-1]),
        "avg_acc": mean(map(overall, ends)) if len(ends) == tasks - first else None,
    }
    if pooled:
        found["acc"] = found["overall_acc"]
        found["anytime_acc"] = mean(overall(point) for point in curve if point["periodic"])
    return found


def matrix_metrics(matrix: Sequence[Scores], first: int = 0) -> dict[str, float | None]:
    """MuFAN's eqs. 8 to 10, and backward transfer, over the tasks from `first` on."""
    final, forgetting, transfer = matrix[-1], [], []
    for task in range(first, len(matrix) - 1):
        earlier = [score for row in matrix[task:-1] if (score := row[task]) is not None]
        learned, now = matrix[task][task], final[task]
        if learned is not None and now is not None:
            forgetting.append(max(earlier) - now)
            transfer.append(now - learned)
    one_by_one = all(mean(row) is not None for row in matrix[first:-1]) or bool(transfer)
    diagonal = [matrix[task][task] for task in range(first, len(matrix))]
    return {
        "acc": mean(final[first:]),
        "fm": mean(forgetting),
        "la": mean(diagonal) if one_by_one else None,
        "bwt": mean(transfer),
    }


def stream_metrics(curve: Sequence[CurvePoint], first: int = 0) -> dict[str, float | None]:
    """Anytime accuracy, and De Lange et al.'s worst case. Both need periodic evaluations."""
    periodic = [point for point in curve if point["periodic"]]
    if not periodic:
        return {"anytime_acc": None, "min_acc": None, "worst_case_acc": None}
    last = curve[-1]
    ended = {point["task"] for point in curve if point["ends_task"]}
    lowest = []
    for task in range(first, last["task"]):
        since = [point["accuracy"][task] for point in curve if point["task"] > task]
        scores = [score for score in since if score is not None and task in ended]
        lowest.append(min(scores, default=None))
    learned_together = bool(lowest) and mean(lowest) is None
    return {
        "anytime_acc": mean(mean(point["accuracy"][first:]) for point in periodic),
        "min_acc": mean(lowest),
        "worst_case_acc": None if learned_together else mean([*lowest, last["accuracy"][-1]]),
    }
