"""The settings under `scenario`."""

from typing import Any, Literal, Self, cast

from pydantic import Field, PositiveInt, field_validator, model_validator

from everlearn.core.layout import Scenario
from everlearn.core.settings import Settings

StreamKind = Literal[
    "task-incremental",
    "class-incremental",
    "task-free",
    "blurry",
    "domain-incremental",
    "si-blurry",
]
Order = Literal["natural", "shuffled"] | tuple[int | str, ...]

REVEALS: dict[str, Scenario] = {"domain-incremental": "class-incremental", "si-blurry": "task-free"}
"""These streams tell a learner as much as another does, so a method needs no code for them."""


class ScenarioConfig(Settings):
    name: StreamKind = "task-incremental"
    """What the stream reveals."""
    tasks: PositiveInt | None = None
    """How many tasks the classes are split into. Unset: 5, or fewer to keep two classes a task."""
    class_order: Order = "natural"
    """Label order, an order drawn from `run.seed`, or a list of class names or label numbers."""
    batch_size: PositiveInt = 10
    """Images that arrive together."""
    epochs: int = Field(1, ge=1, le=100_000)
    """Passes over each task. More than one is offline continual learning."""
    declare_classes: bool = False
    """Give the learner every output from the start. A blurry stream always does."""
    blur: float = Field(0.2, ge=0, le=1)
    """Share of the images that a blurry or Si-Blurry stream pools and deals out again."""
    pretrain_epochs: int = Field(0, ge=0, le=100_000)
    """Learn the first task offline for this many epochs, and leave it out of the metrics."""
    pretrain_batch_size: PositiveInt = 200
    """Batch size during pre-training."""
    task_sizes: tuple[PositiveInt, ...] | None = Field(None, min_length=1)
    """The number of new classes in each task, instead of an even split."""
    imbalance: float = Field(1.0, gt=0)
    """A long tail: the smallest class's training images over the largest's, or the inverse."""
    imbalance_order: Literal["ordered", "shuffled"] = "ordered"
    """Whether the largest classes come first, or the sizes are shuffled by `run.seed`."""
    returning: float = Field(0.0, ge=0, lt=1)
    """Share of each class's training images that are held back for one later task."""
    disjoint: float = Field(0.5, ge=0, le=1)
    """Si-Blurry only: share of the classes that stay within one task."""
    domain_order: Order = "natural"
    """Of domains or a Stream's tasks: as given, an order drawn from `run.seed`, or a list."""

    @property
    def reveals(self) -> Scenario:
        """The scenario as a learner sees it."""
        return REVEALS.get(self.name) or cast(Scenario, self.name)

    @property
    def repeats_classes(self) -> bool:
        return self.name in REVEALS or self.returning > 0

    @model_validator(mode="before")
    @classmethod
    def _standard_si_blurry(cls, values: Any) -> Any:
        standard = {"blur": 0.1, "class_order": "shuffled"}
        return standard | values if values.get("name") == "si-blurry" else values

    @field_validator("imbalance")
    @classmethod
    def _either_way_round(cls, ratio: float) -> float:
        return min(ratio, 1 / ratio)

    @field_validator("class_order", "domain_order", "task_sizes", mode="before")
    @classmethod
    def _split_at_commas(cls, order: Any) -> Any:
        if isinstance(order, str) and "," in order:
            return [name.strip() for name in order.split(",")]
        return order

    @model_validator(mode="after")
    def _fits_the_scenario(self) -> Self:
        suits = {
            "task_sizes": self.name not in REVEALS,
            "returning": self.name in ("class-incremental", "task-free"),
            "declare_classes": self.name != "si-blurry",
        }
        for key, suited in suits.items():
            if getattr(self, key) and not suited:
                advice = " Use class-incremental or task-free." * (key == "returning")
                raise ValueError(f"A {self.name} stream cannot have scenario.{key}.{advice}")
        if self.pretrain_epochs and self.returning:
            raise ValueError("Set scenario.pretrain_epochs or scenario.returning, not both.")
        if self.pretrain_epochs and self.reveals == "task-free":
            raise ValueError(
                "scenario.pretrain_epochs needs a boundary after the first task, which a "
                "task-free stream hides. Use the class-incremental scenario."
            )
        return self
