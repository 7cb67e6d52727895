"""The latest images of each task, first in, first out."""

from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.errors import InputError
from everlearn.core.layout import Layout
from everlearn.core.state import Counters
from everlearn.memory.slots import Slots


class Ring(Slots):
    def __init__(
        self, per_task: int, image_size: int, seed: int, keeps_logits: bool = False
    ) -> None:
        super().__init__(0, image_size, seed, keeps_logits)
        self.per_task = per_task
        self.seen = Counters()

    def grow(self, layout: Layout) -> None:
        self.capacity = layout.tasks * self.per_task
        super().grow(layout)
        self.seen.pad(layout.tasks)

    def add(self, batch: Batch, logits: Tensor | None = None) -> list[int]:
        """Store the batch in its task's ring, and return the slots that it took."""
        task = self.task_of(batch)
        if batch.epoch or not self.per_task:
            return []
        first, seen = task * self.per_task, self.seen.values[task]
        rows = {first + (seen + row) % self.per_task: row for row in range(len(batch))}
        self.write(rows, batch, logits)
        self.seen.values[task] += len(batch)
        return list(rows)

    def task_of(self, batch: Batch) -> int:
        if batch.task is None:
            raise InputError("This method stores images for each task, so a Batch needs its task.")
        if not 0 <= batch.task < len(self.seen.values):
            raise InputError(
                f"The batch is of task {batch.task}, which the learner's layout lacks. Declare "
                "each task with grow, even one that adds no classes, as in Layout((2, 0))."
            )
        return batch.task

    def of_task(self, task: int) -> list[int]:
        return self.filled(task * self.per_task, (task + 1) * self.per_task)

    def before(self, task: int | None) -> list[int]:
        """The filled slots of the tasks before `task`, or of every task."""
        return self.filled(0, None if task is None else task * self.per_task)
