"""Whether a learner that picks a path for each image makes any use of the image."""

from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from everlearn.core.seeding import generator
from everlearn.experiments.evaluation import Evaluator
from everlearn.nn.network import evaluating

SHUFFLES = 3
_ENOUGH_PATHS, _IMAGES_PER_PATH = 20, 10


@runtime_checkable
class Routed(Protocol):
    def paths(self, images: Tensor, task: int | None) -> Tensor:
        """The blocks that each image takes, as booleans."""

    def follow(self, images: Tensor, paths: Tensor, task: int | None) -> Tensor:
        """The logits when the images take these paths."""

    def routes_by_image(self, task: int) -> bool:
        """False where the task has a single path by design."""


class Usage(NamedTuple):
    """How many images of a group take each block."""

    counts: Tensor
    images: int

    @classmethod
    def of(cls, paths: Tensor) -> "Usage":
        return cls(paths.flatten(1).sum(0).double(), len(paths))


def overlap_within(groups: list[Usage]) -> float | None:
    """Over all pairs of images of one group: blocks that both take, in percent of either's."""
    both = sum(float(counts @ (counts - 1)) / 2 for counts, _ in groups)
    taken = sum(float(counts.sum()) * (images - 1) for counts, images in groups)
    return 100 * both / (taken - both) if taken else None


def overlap_between(groups: list[Usage]) -> float | None:
    """The same over all pairs of images from different groups."""
    pairs = list(combinations(groups, 2))
    both = sum(float(a.counts @ b.counts) for a, b in pairs)
    taken = sum(float(a.counts.sum() * b.images + b.counts.sum() * a.images) for a, b in pairs)
    return 100 * both / (taken - both) if taken else None


@torch.no_grad()
def diagnose_routing(evaluator: Evaluator, seed: int, first_task: int = 0) -> dict[str, Any] | None:
    """The `routing_diagnostics` of results.json. None for a learner without paths."""
    learner = evaluator.learner
    if not isinstance(learner, Routed):
        return None
    with evaluating(evaluator.learner):
        return _diagnose(learner, evaluator, seed, first_task)


def _diagnose(
    learner: Routed, evaluator: Evaluator, seed: int, first_task: int
) -> dict[str, Any] | None:
    tasks = evaluator.tasks
    records, usages = [], []
    for task, rows in enumerate(tasks.test.rows_of_task):
        if task < first_task or not len(rows):
            continue
        paths = torch.cat([learner.paths(images, task) for images, _ in evaluator.batches(rows)])

        def right(paths: Tensor, rows: Any = rows, task: int = task) -> Tensor:
            answers: list[Tensor] = []
            for images, labels in evaluator.batches(rows):
                own, paths = paths[: len(labels)], paths[len(labels) :]
                answers.append(learner.follow(images, own, task).argmax(1).cpu() == labels)
            return 100 * torch.cat(answers).double()

        draws = generator(seed, "shuffled paths", task)
        orders = [torch.randperm(len(paths), generator=draws) for _ in range(SHUFFLES)]
        shuffled = torch.stack([right(paths[order]) for order in orders]).mean(0)
        record = _describe(paths, tasks.test.labels(rows), right(paths), shuffled)
        enough = min(_ENOUGH_PATHS, len(paths) // _IMAGES_PER_PATH)
        collapsed = learner.routes_by_image(task) and record["distinct_paths"] < enough
        records.append({"task": task, **record, "collapsed": collapsed})
        usages.append(Usage.of(paths))
    return _summarise(records, usages) if records else None


def _describe(paths: Tensor, labels: Tensor, right: Tensor, shuffled: Tensor) -> dict[str, Any]:
    classes = [Usage.of(paths[labels == label]) for label in labels.unique()]
    return {
        "images": len(paths),
        "distinct_paths": len(paths.unique(dim=0)),
        "overlap_within_classes": overlap_within(classes),
        "overlap_between_classes": overlap_between(classes),
        "accuracy": float(right.mean()),
        "shuffled_accuracy": float(shuffled.mean()),
        # Each image is scored both ways, so only the spread of its difference is noise.
        "shuffle_error": float((right - shuffled).std(correction=0)) / len(paths) ** 0.5,
    }


def _summarise(records: list[dict[str, Any]], usages: list[Usage]) -> dict[str, Any]:
    def mean(key: str) -> float | None:
        values = [record[key] for record in records if record[key] is not None]
        return fmean(values) if values else None

    variance = sum(record["shuffle_error"] ** 2 for record in records)
    return {
        "fewest_paths": min(record["distinct_paths"] for record in records),
        "overlap_within_classes": mean("overlap_within_classes"),
        "overlap_between_classes": mean("overlap_between_classes"),
        "overlap_within_tasks": overlap_within(usages),
        "overlap_between_tasks": overlap_between(usages),
        "shuffled_accuracy": mean("shuffled_accuracy"),
        "shuffle_cost": fmean(each["accuracy"] - each["shuffled_accuracy"] for each in records),
        "shuffle_error": variance**0.5 / len(records),
        "collapsed": any(record["collapsed"] for record in records),
        "tasks": records,
    }


def collapse_warnings(diagnostics: dict[str, Any] | None, method: dict[str, Any]) -> list[str]:
    collapsed = [task for task in (diagnostics or {}).get("tasks", ()) if task["collapsed"]]
    if not collapsed:
        return []
    counts = ", ".join(f"{each['distinct_paths']} in task {each['task'] + 1}" for each in collapsed)
    return [f"The routing has collapsed to few distinct paths: {counts}.{_advice(method)}"]


def _advice(method: dict[str, Any]) -> str:
    if "controller_lr" not in method:  # a user's own method, with other settings
        return ""
    if method.get("routing") == "random":
        return " Try method.random_share nearer to 0.5."
    if "score_spread" not in method:
        return " Try a lower method.controller_lr, or method.threshold nearer to 0.5."
    if not method["score_spread"]:
        return " Try method.score_spread=4, or a lower method.controller_lr."
    return (
        " Try method.score_offset nearer to 0, method.threshold nearer to 0.5, "
        "or a lower method.information_weight."
    )
