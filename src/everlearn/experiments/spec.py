"""All the settings of one run, resolved and checked."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from everlearn.core.engine import Engine
from everlearn.core.errors import InputError, unknown_name
from everlearn.core.folders import user_path
from everlearn.core.settings import Settings
from everlearn.data.config import DataConfig, ScenarioConfig
from everlearn.experiments.keys import EXECUTION_KEYS, flatten
from everlearn.learner.base import Learner, Setup
from everlearn.methods.registry import get_method
from everlearn.nn.config import ModelConfig

SPEC_VERSION = 1
DEFAULT_METHOD = "mufan"


class RunConfig(Settings):
    seed: NonNegativeInt = Field(0, lt=2**63)
    """Seed of the initial weights, the order of the stream and every draw in training."""
    evaluate_every: PositiveInt | None = None
    """Also evaluate every this many images, for anytime and worst-case accuracy."""
    device: str = "auto"
    """`auto` takes CUDA or MPS where present. Or `cpu`, `cuda`, `cuda:1`, `mps`."""
    engine: Engine = "auto"
    """`plain` is ordinary PyTorch; `auto` gives the same numbers, to rounding, sooner."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` trains under autocast. It needs CUDA."""
    threads: int | None = Field(None, ge=1, le=1024)
    """CPU threads. Unset: PyTorch's choice. Results are bit-identical only at equal counts."""
    checkpoint_seconds: NonNegativeFloat = 60.0
    """Longest time between checkpoints."""
    tensorboard: bool = False
    """Log losses and accuracies for TensorBoard, in the run's folder."""
    record_embeddings: bool = False
    """Save embeddings after each task, for the report's t-SNE."""


_PATH_KEYS = ("data.source", "data.split_lists", "model.encoder_weights")


@dataclass(frozen=True)
class Spec:
    data: DataConfig
    scenario: ScenarioConfig
    model: ModelConfig
    learner: type[Learner]
    method: Settings
    run: RunConfig

    @classmethod
    def resolve(cls, settings: Mapping[str, Any]) -> Self:
        """Check dotted or nested settings, and fill in the defaults. Reads no data."""
        values = flatten(settings)
        learner = get_method(str(values.pop("method.name", DEFAULT_METHOD)))
        given = _by_section(values, learner)
        if "source" not in given["data"]:
            raise InputError("Name the images with --data SOURCE, or choose a preset.")
        spec = cls(
            DataConfig.parse(given["data"], "data"),
            ScenarioConfig.parse(given["scenario"], "scenario"),
            learner.model_config(given["model"]),
            learner,
            learner.Config.parse(given["method"], "method"),
            RunConfig.parse(given["run"], "run"),
        )
        learner.require(spec.scenario.name, spec.model)
        return spec

    def setup(self, image_size: int) -> Setup:
        return Setup(self.scenario.name, self.model, image_size, self.data.flip, self.run.seed)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        return {
            "data": self.data.model_dump(mode="json"),
            "scenario": self.scenario.model_dump(mode="json"),
            "model": self.model.model_dump(mode="json"),
            "method": {"name": self.learner.name, **self.method.model_dump(mode="json")},
            "run": self.run.model_dump(mode="json"),
        }

    def to_toml(self) -> str:
        tables = {
            section: {key: "none" if value is None else value for key, value in values.items()}
            for section, values in self.to_dict().items()
        }
        return tomli_w.dumps({"format_version": SPEC_VERSION, **tables})

    def identity(self) -> dict[str, Any]:
        """The dotted settings that decide the result."""
        settings = flatten(self.to_dict())
        return {key: value for key, value in settings.items() if key not in EXECUTION_KEYS}

    def digest(self) -> str:
        """The same however a path is spelt, and after a release adds a setting."""
        parts = {name: part for name, part in vars(self).items() if isinstance(part, Settings)}
        chosen = {name: part.model_dump(exclude_defaults=True) for name, part in parts.items()}
        settings = {
            key: _canonical(key, value)
            for key, value in flatten(chosen).items()
            if key not in EXECUTION_KEYS
        }
        text = json.dumps([self.learner.name, settings], sort_keys=True, default=str)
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


def _by_section(values: Mapping[str, Any], learner: type[Learner]) -> dict[str, dict[str, Any]]:
    kinds: dict[str, type[Settings]] = {
        "data": DataConfig,
        "scenario": ScenarioConfig,
        "model": ModelConfig,
        "method": learner.Config,
        "run": RunConfig,
    }
    known = [f"{section}.{name}" for section, kind in kinds.items() for name in kind.model_fields]
    sections: dict[str, dict[str, Any]] = {section: {} for section in kinds}
    for key, value in values.items():
        section, _, name = key.partition(".")
        if section in ("grid", "choose", "rows"):
            raise InputError(f"Unknown setting {key!r}. Did you mean 'sweep.{key}'?")
        if key not in known:
            # `lr` or `model.lr` most likely means `method.lr`.
            elsewhere = [full for full in known if full.endswith(f".{name or section}")]
            if elsewhere:
                raise InputError(f"Unknown setting {key!r}. Did you mean {elsewhere[0]!r}?")
            kind = f"setting of {learner.name}" if section == "method" else "setting"
            raise unknown_name(kind, key, [*known, "method.name"])
        sections[section][name] = value
    return sections


def _canonical(key: str, value: Any) -> Any:
    """One spelling for a path: relative, so that it survives moving the working folder."""
    if key not in _PATH_KEYS or value is None:
        return value
    path = user_path(value).absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
