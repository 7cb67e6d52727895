"""A run's losses and accuracies, for TensorBoard. The step is the number of images shown."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from everlearn.core.errors import InputError
from everlearn.experiments.metrics import CurvePoint, mean


class TensorBoardLogger:
    """Writes only inside its `with` block, and only if enabled."""

    def __init__(self, run_folder: Path, enabled: bool, images: int) -> None:
        if enabled and find_spec("tensorboard") is None:
            raise InputError("run.tensorboard needs TensorBoard: pip install tensorboard.")
        self.path, self.enabled, self.start = run_folder / "tensorboard", enabled, images
        self.writer: Any = None

    def __enter__(self) -> Self:
        if self.enabled:
            from torch.utils.tensorboard import SummaryWriter

            # A killed run logged steps past its checkpoint. The purge hides them, as they recur.
            self.writer = SummaryWriter(str(self.path.resolve()), purge_step=self.start + 1)
        return self

    def __exit__(self, *_: object) -> None:
        if self.writer is not None:
            self.writer.close()
            self.writer = None

    def add_losses(self, images: int, losses: Mapping[str, float]) -> None:
        for name, value in losses.items():
            self._add(f"loss/{name}", value, images)

    def add_evaluation(self, point: CurvePoint) -> None:
        self._add("accuracy/tasks_so_far", mean(point["accuracy"]), point["images"])
        for task, score in enumerate(point["accuracy"], 1):
            self._add(f"accuracy/task_{task}", score, point["images"])
        self.flush()

    def flush(self) -> None:
        if self.writer is not None:
            self.writer.flush()

    def _add(self, tag: str, value: float | None, images: int) -> None:
        if self.writer is not None and value is not None:
            self.writer.add_scalar(tag, value, images)
