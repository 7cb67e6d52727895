"""What a learner is shown at one step."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

from everlearn.core.errors import InputError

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

    def __post_init__(self) -> None:
        require_pixels(self.images)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        return replace(self, images=self.images[rows], labels=self.labels[rows])

    def to(self, device: torch.device) -> Self:
        return replace(self, images=self.images.to(device), labels=self.labels.to(device))


def require_pixels(images: object) -> None:
    """Refuse float images that were scaled or standardised. They would be read as nearly black."""
    if isinstance(images, Tensor) and images.is_floating_point() and images.ndim == 4:
        low, high = map(float, images.detach().aminmax()) if images.numel() else (0, 0)
        if 0 < high <= 1 or (low < 0 and high < 16):
            raise InputError(
                f"Images must hold pixels from 0 to 255, but these run from {low:.3g} to "
                f"{high:.3g}. Leave out any normalisation, and convert images from 0 to 1 with "
                "(255 * images).round().to(torch.uint8)."
            )
