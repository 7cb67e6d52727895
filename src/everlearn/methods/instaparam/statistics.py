"""The meta-graph's running statistics as each task left them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from everlearn.core.state import Counters, pad_to


class TaskStatistics(nn.Module):
    """No penalty can hold running statistics, so later tasks would otherwise replace them."""

    saved: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("saved", torch.zeros(0, 0))
        self.stored = Counters()

    def grow(self, tasks: int, statistics: list[Tensor]) -> None:
        pad_to(self.saved, tasks, sum(map(len, statistics)))
        self.stored.pad(tasks)

    def store(self, task: int, statistics: list[Tensor]) -> None:
        if statistics:
            self.saved[task] = torch.cat(statistics)
            self.stored.values[task] = 1

    @contextmanager
    def restored(self, task: int | None, statistics: list[Tensor]) -> Iterator[None]:
        """Inside the block, `statistics` are those of the task, if it has ended."""
        if task is None or not self.stored.values[task]:
            yield
            return
        present = torch.cat(statistics)
        _fill(statistics, self.saved[task])
        try:
            yield
        finally:
            _fill(statistics, present)


def _fill(statistics: list[Tensor], values: Tensor) -> None:
    for tensor, part in zip(statistics, values.split(list(map(len, statistics))), strict=True):
        tensor.data.copy_(part)
