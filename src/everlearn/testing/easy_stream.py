"""Synthetic tasks that any working method can learn in a few dozen batches."""

from typing import NamedTuple

import torch
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout, Scenario
from everlearn.core.seeding import generator

TASKS = 5
# An untrained head often tells two classes apart by luck, and three rarely.
CLASSES_PER_TASK = 3

# A task has a faint tint. Its classes differ in brightness and in pattern, so neither instance
# norm (which erases flat colour) nor colour jitter makes them alike.
_TINTS = torch.tensor([(12, 0, 0), (0, 12, 0), (0, 0, 12), (-12, 0, 0), (0, -12, 0)])


def easy_images(labels: Tensor, size: int, *purpose: str | int, per_task: int = 2) -> Tensor:
    """A task's classes are bright rows, dark columns and, if it has a third, a grey chequer."""
    stripes = (torch.arange(size) * 4 // size % 2 * 2 - 1) * 50
    rows, columns = stripes[:, None].expand(size, size), stripes.expand(size, size)
    pattern = torch.stack([rows + 40, columns - 40, rows * columns // 50])[labels % per_task]
    noise = torch.randint(-20, 21, (len(labels), 3, size, size), generator=generator(0, *purpose))
    tints = _TINTS[labels // per_task, :, None, None]
    return (128 + tints + pattern[:, None] + noise).to(torch.uint8)


def task_labels(task: int, per_task: int = 2) -> Tensor:
    """About ten labels, with equally many of each of the task's classes."""
    return task * per_task + torch.arange(10 - 10 % per_task) % per_task


class EasyStream(NamedTuple):
    """A task is planned to last `batches` batches. With `shuffled`, each holds every class."""

    scenario: Scenario
    size: int
    batches: int
    shuffled: bool
    seed: int

    def layout(self, task: int) -> Layout:
        known = TASKS if self.shuffled or self.scenario == "blurry" else task + 1
        sizes = (CLASSES_PER_TASK,) * known
        return Layout((sum(sizes),) if self.scenario == "task-free" else sizes)

    def batch(self, task: int, index: int) -> Batch:
        classes = TASKS * CLASSES_PER_TASK
        labels = torch.arange(classes) if self.shuffled else task_labels(task, CLASSES_PER_TASK)
        if self.scenario == "blurry" and not self.shuffled:
            labels[index % CLASSES_PER_TASK] = (labels[0] + 4 + index) % classes
        images = self._images(labels, task, index)
        if self.scenario == "task-free":
            return Batch(images, labels)
        return Batch(images, labels, task, progress=min(index / (self.batches - 1), 1))

    def held_out(self, task: int) -> Batch:
        labels = task_labels(task, CLASSES_PER_TASK).repeat(2)
        return Batch(self._images(labels, "held out", task), labels, task)

    def _images(self, labels: Tensor, *purpose: str | int) -> Tensor:
        return easy_images(labels, self.size, self.seed, *purpose, per_task=CLASSES_PER_TASK)
