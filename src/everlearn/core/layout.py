"""Which outputs a learner has, and what the scenario lets it know."""

from dataclasses import dataclass
from typing import Literal, get_args

Scenario = Literal["task-incremental", "class-incremental", "task-free", "blurry"]

SCENARIOS: tuple[Scenario, ...] = get_args(Scenario)
WITH_BOUNDARIES: tuple[Scenario, ...] = ("task-incremental", "class-incremental", "blurry")
WITH_TASK_AT_TEST: tuple[Scenario, ...] = ("task-incremental", "blurry")


@dataclass(frozen=True)
class Layout:
    """Classes are numbered from 0, and each task owns the next `task_sizes[task]` of them.

    A task-free stream has no tasks to reveal, so all its classes sit in one entry.
    A task may bring no new class: its images then belong to earlier tasks' classes.
    """

    task_sizes: tuple[int, ...] = ()

    @property
    def classes(self) -> int:
        return sum(self.task_sizes)

    @property
    def tasks(self) -> int:
        return len(self.task_sizes)

    def outputs(self, task: int) -> slice:
        start = sum(self.task_sizes[:task])
        return slice(start, start + self.task_sizes[task])

    def task_of_class(self) -> list[int]:
        return [task for task, size in enumerate(self.task_sizes) for _ in range(size)]
