"""A learner's answers on the evaluation images."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.experiments.metrics import Scores
from everlearn.learner.base import Learner
from everlearn.nn.network import evaluating
from everlearn.streams.tasks import Tasks

_PIXELS_AT_ONCE = 100 * 32 * 32


class Accuracies(NamedTuple):
    by_task: Scores
    within_task: Scores
    by_class: Scores
    overall: float | None


class Evaluator:
    """`between_batches` lets a long evaluation be interrupted."""

    def __init__(
        self,
        learner: Learner,
        tasks: Tasks,
        device: torch.device,
        between_batches: Callable[[], None],
    ) -> None:
        self.learner, self.tasks, self.device = learner, tasks, device
        self.between_batches = between_batches

    @torch.no_grad()
    def evaluate(self, up_to: int, first: int = 0, only_seen: bool = False) -> Accuracies:
        """Test the tasks up to `up_to`, and pool those from `first` on.

        With `only_seen`, images of classes that have not arrived yet are left out.
        """
        test, classes = self.tasks.test, self.tasks.layout.classes
        rows_of_task = test.rows_of_task[: up_to + 1]
        if self.tasks.shares_test:
            rows_of_task = [test.rows[:0]] * up_to + [test.rows]
        by_task, within_task = [], []
        right, shown = torch.zeros(classes), torch.zeros(classes)
        for task, rows in enumerate(rows_of_task):
            if only_seen:
                rows = rows[test.labels(rows).numpy() < self.learner.layout.classes]
            hits, hits_within = self._score(task, rows)
            by_task.append(_percent(hits.sum(), len(rows)))
            within_task.append(_percent(hits_within.sum(), len(rows)))
            if task >= first:
                right += test.labels(rows)[hits].bincount(minlength=classes)
                shown += test.labels(rows).bincount(minlength=classes)
        by_class = [_percent(*counts) for counts in zip(right, shown, strict=True)]
        return Accuracies(by_task, within_task, by_class, _percent(right.sum(), shown.sum()))

    def count_right(self, batch: Batch) -> int:
        """Of a batch that is yet to be learned. An image of a class with no output is wrong."""
        layout = self.learner.layout
        known = batch[batch.labels < layout.classes]
        labels = known.labels.cpu()
        heads = torch.zeros_like(labels)
        if self.learner.multi_head:  # in a blurry stream, the images belong to several
            heads = torch.tensor(layout.task_of_class(), dtype=torch.int64)[labels]
        right = 0
        for head in heads.unique().tolist():
            answers = self.logits(known.images[heads == head], head).argmax(1)
            right += int((answers == labels[heads == head]).sum())
        return right

    @torch.no_grad()
    def inspections(self, label: int, limit: int | None = None) -> dict[str, Tensor]:
        """What the learner's `inspect` gives for one class's evaluation images."""
        task = self.tasks.layout.task_of_class()[label] if self.learner.multi_head else None
        rows = self.tasks.test.rows_of_class(label)[:limit]
        with evaluating(self.learner):
            parts = [self.learner.inspect(images, task) for images, _ in self.batches(rows)]
        names = parts[0] if parts else ()
        return {name: torch.cat([part[name] for part in parts]).float().cpu() for name in names}

    def routing(self) -> list[list[list[float]] | None] | None:
        """For each class, the share of its images that use each block. None without paths."""
        labels = range(self.tasks.layout.classes)
        probes = (self.inspections(label, limit=1) for label in labels)
        if "path" not in next(filter(None, probes), {}):
            return None
        paths = [self.inspections(label).get("path") for label in labels]
        return [None if path is None else path.mean(0).tolist() for path in paths]

    @torch.no_grad()
    def logits(self, images: Tensor, task: int | None) -> Tensor:
        """Minus infinity is a masked class; any other value that is not finite is divergence."""
        with evaluating(self.learner):
            logits = self.learner(images, task if self.learner.multi_head else None).cpu()
        if (logits.isnan() | logits.isposinf()).any():
            raise FloatingPointError("the outputs are")
        return logits

    def _score(self, task: int, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Which answers are right: as the scenario asks, and among the task's own classes."""
        own = self.tasks.test.labels(rows).unique()
        new = self.tasks.layout.outputs(task)
        own = torch.cat([own, torch.arange(new.start, new.stop)]).unique()
        hits, hits_within = [torch.zeros(0, dtype=torch.bool)], [torch.zeros(0, dtype=torch.bool)]
        for images, labels in self.batches(rows):
            logits = self.logits(images, task)
            hits.append(logits.argmax(1) == labels)
            # A task-free learner may not have met these classes yet.
            if len(met := own[own < logits.shape[1]]):
                hits_within.append(met[logits[:, met].argmax(1)] == labels)
        return torch.cat(hits), torch.cat(hits_within)

    def batches(self, rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        size = max(8, _PIXELS_AT_ONCE // self.tasks.image_size**2)
        if self.device.type != "cpu":  # a CPU is fastest while a batch fits its cache
            size *= 8
        for start in range(0, len(rows), size):
            self.between_batches()
            chosen = rows[start : start + size]
            yield self.tasks.test.images(chosen).to(self.device), self.tasks.test.labels(chosen)


def _percent(right: Tensor, total: Tensor | int) -> float | None:
    return 100 * int(right) / int(total) if total else None
