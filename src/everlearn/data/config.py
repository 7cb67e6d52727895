"""The settings under `data` and `scenario`."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from everlearn.core.layout import Scenario
from everlearn.core.settings import Settings


class DataConfig(Settings):
    source: str = Field(min_length=1)
    """A data set's name, or a path."""
    size: int | None = Field(None, ge=8, le=1024)
    """Side of the square that images are resized to. Unset: their own if all agree, else 128."""
    classes: PositiveInt | None = None
    """Keep only the first this many classes, in label order."""
    train_per_class: PositiveInt | None = None
    """Keep a random sample of this many training images of each class."""
    test_per_class: PositiveInt | None = None
    """Keep a random sample of this many evaluation images of each class."""
    holdout: float = Field(0.2, ge=0, lt=1)
    """Share of each class that becomes the test set, if the source has none."""
    validation: float = Field(0.0, ge=0, lt=1)
    """Share of each class's training images to evaluate on, leaving the test set untouched."""
    seed: NonNegativeInt = 0
    """Seed of those samples and shares, so that runs of any `run.seed` see the same images."""
    flip: bool = True
    """Whether augmentation may mirror an image. Off for the named sets of digits."""
    strict: bool = False
    """Stop at a damaged image, instead of skipping and naming it."""
    split_lists: str | None = None
    """miniImageNet only: the folder with the MuFAN authors' two split lists."""

    @model_validator(mode="before")
    @classmethod
    def _never_mirror_digits(cls, values: Any) -> Any:
        of_digits = str(values.get("source")).lower() in ("svhn", "mnist", "digits")
        return {"flip": False, **values} if of_digits else values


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
