"""What a run's callback is told."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from everlearn.core.batch import Batch
from everlearn.experiments.metrics import Scores
from everlearn.learner.base import Learner


@dataclass(frozen=True)
class Event:
    kind: Literal["step", "evaluation"]
    learner: Learner
    step: int
    """Batches that have arrived so far."""
    images: int
    task: int
    folder: Path
    """The run's folder, which tells a sweep's runs apart."""
    settings: dict[str, Any]
    """The run's dotted settings."""
    batch: Batch | None = None
    """The step's batch."""
    losses: dict[str, float] = field(default_factory=dict)
    """The step's losses. Empty for a batch that the compute budget skipped."""
    accuracy: Scores = field(default_factory=list)
    """The evaluation's percent on each task so far."""


Callback = Callable[[Event], object]
