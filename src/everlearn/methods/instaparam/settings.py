"""The settings of InstAParam's variants."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    model_validator,
)

from everlearn.learner.base import Learner
from everlearn.learner.sgd import Rate
from everlearn.losses.ewc import Strength
from everlearn.optim.optimizer import OptimizerConfig


def _listed(values: Any) -> Any:
    if isinstance(values, str):
        return values.split(",")
    return [values] if isinstance(values, int) else values


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("kernel sizes must be odd")
    return size


Share = Annotated[float, Field(ge=0, le=1)]
Gain = Annotated[float, Field(gt=0, le=1)]
Bound = Annotated[float, Field(gt=0.5, le=1)]
Counts = Literal["batches", "tasks"]
KernelSize = Annotated[int, Field(ge=1, le=11), AfterValidator(_odd)]
Kernels = Annotated[
    tuple[KernelSize, ...], Field(min_length=1, max_length=16), BeforeValidator(_listed)
]


class SharedConfig(OptimizerConfig, Learner.Config):
    """The published algorithm. What the paper leaves out is as in its authors' code."""

    lr: Rate = 0.003
    """Learning rate of the meta-graph. The authors' code has 0.001."""
    updates: PositiveInt = 1
    """Steps of the controller and the meta-graph for each batch. The authors' code takes 10."""
    norm_groups: PositiveInt = 2
    """Groups of the normalisation when model.norm is gn."""
    routing: Literal["controller", "random", "random-per-task"] = "controller"
    """Who picks the paths: the controller, or chance for each image or for each task."""
    random_share: Share = 0.5
    """The chance of each block under random routing."""
    controller_lr: Rate = 0.001
    """Learning rate of the controller (Adam)."""
    threshold: Share = 0.5
    """The greedy path, used at test time, takes the blocks at least this likely (μ)."""
    probability_bound: Bound = 0.8
    """In training, a block's chance lies between 1 minus this and this (α)."""
    entropy_weight: NonNegativeFloat = 0.8
    """Weight of the controller's entropy bonus (β)."""
    exploration: Share = 0.1
    """The most that earlier use takes off a block's chance (γ); 0 turns it off."""
    exploration_counts: Counts = "batches"
    """Count the drawn paths of every batch (eq. 8), or the greedy paths of finished `tasks`."""
    penalty: Literal["ewc", "l2", "off"] = "ewc"
    """What holds the picked blocks near their values after earlier tasks."""
    ewc_weight: Strength = 100.0
    """Weight λ of the penalty when it is ewc."""
    l2_weight: Strength = 0.1
    """Weight λ of the penalty when it is l2."""
    pretrain: bool = True
    """Train the meta-graph alone on pre-training batches; if false, with the controller."""
    drop_path: Share = 0.5
    """The chance of dropping a block at the end of pre-training; 0 turns drop-path off."""
    drop_foreign: bool = False
    """In a blurry stream, ignore the images of other tasks' classes."""


class FullConfig(SharedConfig):
    kernels: Kernels = (3, 3, 3, 3, 3)
    """The kernel size of each option of a layer."""
    groups: Annotated[tuple[PositiveInt, ...], BeforeValidator(_listed)] = (1, 2, 8, 1, 2)
    """The groups of each option's second convolution."""

    @model_validator(mode="after")
    def _one_entry_an_option(self) -> Self:
        if len(self.kernels) != len(self.groups):
            raise ValueError(
                f"method.kernels lists {len(self.kernels)} options and method.groups "
                f"{len(self.groups)}. Give both one entry for each option."
            )
        return self


class SingleConfig(SharedConfig):
    kernels: Kernels = (7, 5, 3, 1)
    """The options of a layer: central crops of its superkernels, of these sizes."""
    groups: PositiveInt = 4
    """The groups of the superkernels."""


class GuidedConfig(SharedConfig):
    """Our additions, and the defaults that suit them."""

    lr: Rate = 0.015
    """Learning rate of the meta-graph."""
    norm_groups: PositiveInt = 8
    probability_bound: Bound = 0.98
    exploration_counts: Counts = "tasks"
    initial_gain: Gain = 0.3
    """The scale that each option's last normalisation starts with."""
    standardise_features: bool = True
    """Give each image's pooled features a mean of 0 and a variance of 1 before the head."""
    score_spread: NonNegativeFloat = 4.0
    """Standardise each block's score over images to this deviation; 0 leaves it as it is."""
    score_offset: float = Field(-0.5, ge=-3, le=3)
    """The mean of those standardised scores, in deviations. A lower one picks fewer blocks."""
    information_weight: NonNegativeFloat = 100.0
    """Weight of the controller's bonus for paths that depend on the class; 0 turns it off."""
    task_statistics: bool = True
    """Test each finished task with the running statistics that the meta-graph had at its end."""
