"""A learner's answers on the evaluation images."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from everlearn.experiments.metrics import Scores
from everlearn.learner.base import Learner
from everlearn.streams.tasks import Tasks

_PIXELS_AT_ONCE = 100 * 32 * 32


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
    def accuracies(self, up_to: int) -> tuple[Scores, Scores]:
        """Percent on each task so far: as the scenario asks, and within the task's own classes."""
        scores = [self._score(task) for task in range(up_to + 1)]
        return [score[0] for score in scores], [score[1] for score in scores]

    @torch.no_grad()
    def inspections(self, label: int, limit: int | None = None) -> dict[str, Tensor]:
        """What the learner's `inspect` gives for one class's evaluation images."""
        task = self.tasks.layout.task_of_class()[label] if self.learner.multi_head else None
        rows = self.tasks.test.rows_of_class[label][:limit]
        parts = [self.learner.inspect(images, task) for images, _ in self._batches(rows)]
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
        logits = self.learner(images, task if self.learner.multi_head else None).cpu()
        if (logits.isnan() | logits.isposinf()).any():
            raise FloatingPointError("the outputs are")
        return logits

    def _score(self, task: int) -> tuple[float | None, float | None]:
        own = self.tasks.layout.outputs(task)
        rows = self.tasks.test.rows(own)
        if not len(rows):
            return None, None
        right = right_within = 0
        for images, labels in self._batches(rows):
            logits = self.logits(images, task)
            right += int((logits.argmax(1) == labels).sum())
            if logits[:, own].numel():  # a task-free learner may not have met these classes yet
                right_within += int((logits[:, own].argmax(1) + own.start == labels).sum())
        return 100 * right / len(rows), 100 * right_within / len(rows)

    def _batches(self, rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        size = max(8, _PIXELS_AT_ONCE // self.tasks.image_size**2)
        for start in range(0, len(rows), size):
            self.between_batches()
            chosen = rows[start : start + size]
            yield self.tasks.test.images(chosen).to(self.device), self.tasks.test.labels(chosen)
