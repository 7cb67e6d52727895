"""All the settings of one run, resolved and checked."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from everlearn.core.engine import Engine
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.settings import Settings, flatten, resolve
from everlearn.data.config import DataConfig
from everlearn.experiments.code_digest import code_digest
from everlearn.experiments.keys import EXECUTION_KEYS
from everlearn.experiments.migrations import SETTINGS_VERSION
from everlearn.learner.base import Learner, Setup
from everlearn.methods.registry import get_method
from everlearn.nn.config import ModelConfig
from everlearn.streams.config import ScenarioConfig

DEFAULT_METHOD = "mufan"


class RunConfig(Settings):
    seed: NonNegativeInt = Field(0, lt=2**63)
    """Seed of the initial weights, the order of the stream and every draw in training."""
    evaluate_every: PositiveInt | None = None
    """Also evaluate every this many images, for anytime and worst-case accuracy."""
    test_then_train: bool = False
    """Predict each batch before learning it, for test-then-train accuracy."""
    device: str = "auto"
    """`auto` takes CUDA or MPS where present. Or `cpu`, `cuda`, `cuda:1`, `mps`."""
    engine: Engine = "auto"
    """`plain` is ordinary PyTorch; `auto` gives the same numbers, to rounding, sooner."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` trains under autocast. It needs CUDA."""
    deterministic: bool = True
    """If false, CUDA may use TF32 and its fastest kernels, and a run no longer repeats exactly."""
    threads: int | None = Field(None, ge=1, le=1024)
    """CPU threads. Unset: PyTorch's choice. Results are bit-identical only at equal counts."""
    checkpoint_seconds: NonNegativeFloat = 60.0
    """Longest time between checkpoints."""
    tensorboard: bool = False
    """Log losses and accuracies for TensorBoard, in the run's folder."""
    record_embeddings: bool = False
    """Save embeddings after each task, for the report's t-SNE."""


class BudgetConfig(Settings):
    images: int | None = Field(None, ge=0, le=1_000_000)
    """The most images that a method may store, whatever its own memory settings are called."""
    flops_per_image: PositiveFloat | None = None
    """Training compute for each arriving image. A method that needs more skips batches."""


_SECTIONS: dict[str, type[Settings]] = {
    "data": DataConfig,
    "scenario": ScenarioConfig,
    "model": ModelConfig,
    "method": Settings,
    "budget": BudgetConfig,
    "run": RunConfig,
}
_PATH_KEYS = ("data.source", "data.split_lists", "model.encoder_weights", "model.backbone_weights")


@dataclass(frozen=True)
class Spec:
    data: DataConfig
    scenario: ScenarioConfig
    model: ModelConfig
    learner: type[Learner]
    method: Settings
    budget: BudgetConfig
    run: RunConfig
    code: str | None = field(default=None, compare=False)
    """The digest of a user's own method and backbone."""

    @classmethod
    def resolve(cls, settings: Mapping[str, Any]) -> Self:
        """Check dotted or nested settings, and fill in the defaults. Reads no data."""
        values = flatten(settings)
        learner = get_method(str(values.pop("method.name", DEFAULT_METHOD)))
        for key in values:
            if key.partition(".")[0] in ("grid", "choose", "rows"):
                raise InputError(f"Unknown setting {key!r}. Did you mean 'sweep.{key}'?")
        sections = _SECTIONS | {"method": learner.Config}
        values = flatten({"model": learner.model_defaults}) | values
        parts = resolve(values, sections, learner.name)
        require_scenario(learner, parts["scenario"], parts["model"])
        code = code_digest(learner, parts["model"].backbone)
        return cls(learner=learner, code=code, **parts)

    @property
    def epochs(self) -> int:
        """Passes over each task."""
        return self.scenario.epochs * self.learner.passes(self.method)

    def setup(self, image_size: int) -> Setup:
        return Setup(self.scenario.reveals, self.model, image_size, self.data.flip, self.run.seed)

    def method_within_budget(self, tasks: int) -> Any:
        if self.budget.images is None:
            return self.method
        scenario = self.scenario.reveals
        return self.learner.fit_budget(self.method, self.budget.images, scenario, tasks)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        tables = {name: getattr(self, name).model_dump(mode="json") for name in _SECTIONS}
        return tables | {"method": {"name": self.learner.name, **tables["method"]}}

    def to_toml(self) -> str:
        tables = {
            section: {key: "none" if value is None else value for key, value in values.items()}
            for section, values in self.to_dict().items()
        }
        return tomli_w.dumps({"format_version": SETTINGS_VERSION, **tables})

    def identity(self) -> dict[str, Any]:
        """The dotted settings that decide the result."""
        settings = flatten(self.to_dict())
        return {key: value for key, value in settings.items() if key not in EXECUTION_KEYS}

    def digest(self) -> str:
        """Of the deciding settings that are set. It is the same however a path is spelt."""
        settings = {
            key: _canonical(key, value)
            for key, value in self.identity().items()
            if value is not None
        }
        text = json.dumps(settings, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    def differences(self, other: Self) -> list[str]:
        """Each deciding setting that differs, as `key: other's value, not this one's`."""
        mine, theirs = self.identity(), other.identity()
        keys = ["method.name"] if self.learner.name != other.learner.name else list(mine)
        return [
            f"{key}={theirs[key]}, not {mine[key]}"
            for key in keys
            if _canonical(key, mine[key]) != _canonical(key, theirs[key])
        ]


def require_scenario(learner: type[Learner], scenario: ScenarioConfig, model: ModelConfig) -> None:
    if scenario.reveals not in learner.scenarios and scenario.name != scenario.reveals:
        raise InputError(
            f"{learner.name} cannot run in the {scenario.name} scenario, which tells it no more "
            f"than a {scenario.reveals} one. It supports: {', '.join(learner.scenarios)}."
        )
    if scenario.repeats_classes:
        require_returning_classes(learner)
    learner.require(scenario.reveals, model)


def require_returning_classes(learner: type[Learner]) -> None:
    if learner.needs_new_classes:
        raise InputError(
            f"{learner.name} needs each task to have classes of its own, and in this stream "
            "classes return. Choose another method."
        )


def _canonical(key: str, value: Any) -> Any:
    """One spelling for a path: relative, so that it survives moving the working folder."""
    if key not in _PATH_KEYS or value is None:
        return value
    path = user_path(value).absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
