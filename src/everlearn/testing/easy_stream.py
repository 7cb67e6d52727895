"""Ten synthetic classes that any working method can learn in a few dozen batches."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout, Scenario
from everlearn.core.seeding import generator

TASKS = 5
CLASSES_PER_TASK = 2
CLASSES = TASKS * CLASSES_PER_TASK
BATCH_SIZE = 10

# A task has a faint tint. Its two classes differ in brightness and in the direction of their
# stripes, so neither instance norm (which erases flat colour) nor colour jitter makes them alike.
_TINTS = torch.tensor([(12, 0, 0), (0, 12, 0), (0, 0, 12), (-12, 0, 0), (0, -12, 0)])


class Step(NamedTuple):
    layout: Layout
    batch: Batch
    ends_task: int | None


def easy_images(labels: Tensor, size: int, *purpose: str | int) -> Tensor:
    stripes = (torch.arange(size) * 4 // size % 2 * 2 - 1) * 50
    pattern = torch.where(labels[:, None, None] % 2 == 0, stripes[:, None] + 40, stripes - 40)
    noise = torch.randint(-20, 21, (len(labels), 3, size, size), generator=generator(0, *purpose))
    tints = _TINTS[labels // CLASSES_PER_TASK, :, None, None]
    return (128 + tints + pattern[:, None] + noise).to(torch.uint8)


def task_labels(task: int) -> Tensor:
    return task * CLASSES_PER_TASK + torch.arange(BATCH_SIZE) % CLASSES_PER_TASK


def easy_stream(scenario: Scenario, size: int, batches: int, shuffled: bool) -> Iterator[Step]:
    """`batches` batches of each task; with `shuffled`, each batch holds every class.

    The first task is three times as long, because running statistics start far from the data's.
    """
    task_free = scenario == "task-free"
    for task in range(TASKS):
        known = TASKS if shuffled or scenario == "blurry" else task + 1
        sizes = (CLASSES_PER_TASK,) * known
        layout = Layout((sum(sizes),) if task_free else sizes)
        length = batches if task else 3 * batches
        for index in range(length):
            labels = torch.arange(CLASSES) if shuffled else task_labels(task)
            if scenario == "blurry" and not shuffled:
                labels[index % 2] = (labels[0] + 3 + index) % CLASSES
            images = easy_images(labels, size, task, index)
            if task_free:
                batch = Batch(images, labels)
            else:
                batch = Batch(images, labels, task, progress=index / max(length - 1, 1))
            yield Step(layout, batch, task if index == length - 1 else None)
