"""The settings under `scenario`."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from everlearn.core.layout import Scenario
from everlearn.core.settings import Settings


class ScenarioConfig(Settings):
    name: Scenario = "task-incremental"
    """What the stream reveals."""
    tasks: PositiveInt | None = None
    """How many tasks the classes are split into. Unset: 5, or fewer to keep two classes a task."""
    class_order: Literal["natural", "shuffled"] | tuple[int | str, ...] = "natural"
    """Label order, an order drawn from `run.seed`, or a list of class names or label numbers."""
    batch_size: PositiveInt = 10
    """Images that arrive together."""
    epochs: int = Field(1, ge=1, le=100_000)
    """Passes over each task. More than one is offline continual learning."""
    declare_classes: bool = False
    """Give the learner every output from the start. A blurry stream always does."""
    blur: float = Field(0.2, ge=0, le=1)
    """Blurry only: share of each task's images that are pooled and dealt out again."""
    pretrain_epochs: int = Field(0, ge=0, le=100_000)
    """Learn the first task offline for this many epochs, and leave it out of the metrics."""
    pretrain_batch_size: PositiveInt = 200
    """Batch size during pre-training."""

    @field_validator("class_order", mode="before")
    @classmethod
    def _split_at_commas(cls, order: Any) -> Any:
        if isinstance(order, str) and "," in order:
            return [name.strip() for name in order.split(",")]
        return order

    @model_validator(mode="after")
    def _pretraining_needs_a_boundary(self) -> Self:
        if self.pretrain_epochs and self.name == "task-free":
            raise ValueError(
                "scenario.pretrain_epochs needs a boundary after the first task, which a "
                "task-free stream hides. Use the class-incremental scenario."
            )
        return self
