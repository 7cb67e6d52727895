"""What a learner is shown at one step."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

Phase = Literal["online", "pretrain"]


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """Unaugmented uint8 pixels, shaped (image, 3, height, width)."""
    labels: Tensor
    """The output number of each image's class."""
    task: int | None = None
    """The task that the stream has reached, from 0. None in a task-free stream."""
    phase: Phase = "online"
    progress: float | None = None
    """How far through the task this batch is: 0 at the first, 1 at the last. None if task-free."""
    epoch: int = 0
    """Above 0 when the stream repeats images, which memories then do not store again."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        return replace(self, images=self.images[rows], labels=self.labels[rows])

    def to(self, device: torch.device) -> Self:
        return replace(self, images=self.images.to(device), labels=self.labels.to(device))
