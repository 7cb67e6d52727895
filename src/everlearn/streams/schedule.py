"""Which images arrive at each step, and how much the learner is told about them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from everlearn.core.batch import Batch, Phase
from everlearn.core.layout import Layout
from everlearn.streams.config import ScenarioConfig
from everlearn.streams.sampling import generator
from everlearn.streams.tasks import Tasks


class Step(NamedTuple):
    """A batch and the layout that it needs. The rest is for the runner, not the learner."""

    batch: Batch
    layout: Layout
    task: int
    ends_task: bool


@dataclass(frozen=True)
class _Stretch:
    task: int
    rows: np.ndarray
    phase: Phase
    batch_size: int
    epochs: int

    @property
    def steps(self) -> int:
        return self.epochs * math.ceil(len(self.rows) / self.batch_size)


class Schedule:
    """The same seed always gives the same steps, so a run resumes from a step number alone."""

    def __init__(
        self, tasks: Tasks, config: ScenarioConfig, seed: int, shuffle_tasks: bool = False
    ) -> None:
        self.tasks, self.config, self.seed = tasks, config, seed
        rows = tasks.train.rows_of_task
        if config.name == "blurry":
            # Blurring a pre-trained task would teach images of the scored ones offline.
            sharp = 1 if config.pretrain_epochs else 0
            rows = rows[:sharp] + self._blur(rows[sharp:])
        online = dict(enumerate(rows))
        self.in_order = tasks.in_order and not shuffle_tasks
        self.stretches = []
        if config.pretrain_epochs:
            size, epochs = config.pretrain_batch_size, config.pretrain_epochs
            self.stretches.append(_Stretch(0, online.pop(0), "pretrain", size, epochs))
        if shuffle_tasks:
            online = {max(online): np.concatenate(list(online.values()))}
        for task, task_rows in online.items():
            stretch = _Stretch(task, task_rows, "online", config.batch_size, config.epochs)
            self.stretches.append(stretch)

    def __len__(self) -> int:
        return sum(stretch.steps for stretch in self.stretches)

    def steps(self, start: int = 0) -> Iterator[Step]:
        """The steps from number `start` on. No earlier image is read."""
        number = classes_seen = 0
        for stretch in self.stretches:
            for index, (epoch, rows) in enumerate(self._batches(stretch)):
                labels = self.tasks.train.labels(rows)
                classes_seen = max(classes_seen, int(labels.max()) + 1)
                number += 1
                if number <= start:
                    continue
                told = self.config.reveals != "task-free"
                batch = Batch(
                    self.tasks.train.images(rows),
                    labels,
                    task=stretch.task if told else None,
                    phase=stretch.phase,
                    progress=index / max(stretch.steps - 1, 1) if told else None,
                    epoch=epoch,
                )
                layout = self._revealed(stretch.task, classes_seen)
                yield Step(batch, layout, stretch.task, index == stretch.steps - 1)

    def _batches(self, stretch: _Stretch) -> Iterator[tuple[int, np.ndarray]]:
        for epoch in range(stretch.epochs):
            order = stretch.rows
            if epoch or not self.in_order:
                order = generator(self.seed, "order", stretch.task, epoch).permutation(order)
            # Even batches: a last step on one or two images can undo much of a task.
            for rows in np.array_split(order, stretch.steps // stretch.epochs):
                yield epoch, rows

    def _revealed(self, task: int, classes_seen: int) -> Layout:
        whole = self.tasks.layout
        declared = self.config.declare_classes or self.config.name == "blurry"
        if self.config.reveals == "task-free":
            return Layout((whole.classes if declared else classes_seen,))
        return whole if declared else Layout(whole.task_sizes[: task + 1])

    def _blur(self, tasks: list[np.ndarray]) -> list[np.ndarray]:
        """Pool a share of every task, and deal each task as many images as it gave."""
        random = generator(self.seed, "blur")
        shuffled = [random.permutation(rows) for rows in tasks]
        given = [round(self.config.blur * len(rows)) for rows in tasks]
        pool = np.concatenate([rows[:count] for rows, count in zip(shuffled, given, strict=True)])
        dealt = np.split(random.permutation(pool), np.cumsum(given)[:-1])
        return [
            np.concatenate([rows[len(foreign) :], foreign])
            for rows, foreign in zip(shuffled, dealt, strict=True)
        ]
