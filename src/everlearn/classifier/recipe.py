"""The settings of a classifier. They are fixed when it is created, and saved with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, NonNegativeInt

from everlearn.core.errors import InputError, unknown_name
from everlearn.core.folders import user_path
from everlearn.core.layout import Scenario
from everlearn.core.settings import Settings
from everlearn.learner.base import Learner
from everlearn.learner.closed_form import ClosedFormLearner
from everlearn.methods.registry import get_method
from everlearn.nn.config import ModelConfig, refuse_model_settings

DEFAULT_METHOD = "slda"
WEIGHTS_KEY = "model.encoder_weights"

# The papers' width and image size would take a CPU seconds for each batch.
_TRAINED_DEFAULTS = {"data.size": 64, "model.width": 20}
_SOLVED_KEYS = (
    *("model.encoder", WEIGHTS_KEY, "data.size"),
    *("classifier.fixed_size", "classifier.seed"),
)
# Other settings follow from these, so a difference in them is the one to report.
_CAUSES = ("model.encoder", "data.size")


class ImageOptions(Settings):
    size: int | None = Field(None, ge=8, le=1024)
    """Side of the square that images are resized to."""
    flip: bool = True
    """Whether a trained method may mirror an image."""


class ClassifierOptions(Settings):
    fixed_size: bool = False
    """Keep nothing for each image, so that the file grows with the classes only."""
    epochs: int | None = Field(None, ge=1, le=1000)
    """Passes of a trained method over new images. Unset: one, or up to five if they are few."""
    seed: NonNegativeInt = Field(0, lt=2**63)


@dataclass(frozen=True)
class Recipe:
    kind: type[Learner]
    method: Any
    model: ModelConfig
    data: ImageOptions
    classifier: ClassifierOptions

    @classmethod
    def resolve(cls, settings: Mapping[str, Any]) -> Self:
        """Check dotted settings, and fill in the defaults."""
        values = dict(settings)
        kind = get_method(str(values.pop("method.name", DEFAULT_METHOD)))
        if not issubclass(kind, ClosedFormLearner):
            values = {**_TRAINED_DEFAULTS, **values}
        if values.get(WEIGHTS_KEY) not in (None, "none", ""):
            values[WEIGHTS_KEY] = str(user_path(str(values[WEIGHTS_KEY])).absolute())
        given = _by_section(values, kind)
        recipe = cls(
            kind,
            kind.Config.parse(given["method"], "method"),
            kind.model_config(given["model"]),
            ImageOptions.parse(given["data"], "data"),
            ClassifierOptions.parse(given["classifier"], "classifier"),
        )
        kind.require(recipe.scenario, recipe.model)
        if issubclass(kind, ClosedFormLearner):
            recipe._refuse_training_settings()
        return recipe

    @property
    def scenario(self) -> Scenario:
        """A method that needs task boundaries takes each `learn` for a task."""
        if self.kind.shuffles_tasks:
            raise InputError(f"{self.kind.name} needs all images at once. Choose another method.")
        for scenario in ("task-free", "class-incremental"):
            if scenario in self.kind.scenarios:
                return scenario
        raise InputError(
            f"{self.kind.name} must be told the task of each image that it predicts, so it cannot "
            "be a classifier. Choose another method, such as slda or mufan."
        )

    @property
    def size(self) -> int:
        return self.data.size or _TRAINED_DEFAULTS["data.size"]

    def settings(self) -> dict[str, Any]:
        """Every setting that has an effect, under its dotted key."""
        settings = {"method.name": self.kind.name} | {
            f"{section}.{key}": value
            for section in ("method", "model", "data", "classifier")
            for key, value in getattr(self, section).model_dump(mode="json").items()
        }
        if not issubclass(self.kind, ClosedFormLearner):
            return settings
        return {k: v for k, v in settings.items() if k.startswith("method.") or k in _SOLVED_KEYS}

    def changed(self, settings: Mapping[str, Any]) -> Self:
        return self.resolve({**self.settings(), **settings})

    def differences(self, other: "Recipe") -> list[str]:
        """Each as `key=this value, not the other`. Where the weights are kept does not count."""
        mine, theirs = self.settings(), other.settings()
        keys = dict.fromkeys([*_CAUSES, *mine]) if self.kind is other.kind else ["method.name"]
        return [
            f"{key}={mine[key]}, not {theirs[key]}"
            for key in keys
            if _plain(mine[key]) != _plain(theirs[key]) and key != WEIGHTS_KEY
        ]

    def confirm(self, settings: Mapping[str, Any]) -> Self:
        """Settings given for an existing model must repeat its own, or locate its weights."""
        name = settings.get("method.name", self.kind.name)
        asked = self.changed(settings) if name == self.kind.name else self.resolve(settings)
        if differences := self.differences(asked):
            raise InputError(
                f"The model was created with {differences[0]}. "
                "Leave that setting out, or start a new model."
            )
        return asked

    def _refuse_training_settings(self) -> None:
        name = self.kind.name
        refuse_model_settings(name, self.model, ("width", "norm", "stem"), "it trains no network")
        if self.classifier.epochs not in (None, 1):
            raise InputError(f"{name} learns all it can in one pass. Unset classifier.epochs.")


def _plain(value: Any) -> Any:
    """A timm model's name means the same without its prefix."""
    return value.removeprefix("timm/") if isinstance(value, str) else value


def _by_section(values: Mapping[str, Any], kind: type[Learner]) -> dict[str, dict[str, Any]]:
    groups: dict[str, type[Settings]] = {
        "method": kind.Config,
        "model": ModelConfig,
        "data": ImageOptions,
        "classifier": ClassifierOptions,
    }
    known = [f"{section}.{key}" for section, group in groups.items() for key in group.model_fields]
    sections: dict[str, dict[str, Any]] = {section: {} for section in groups}
    for key, value in values.items():
        section, _, name = key.partition(".")
        if key not in known:
            elsewhere = [full for full in known if full.endswith(f".{name or section}")]
            raise unknown_name("setting", key, elsewhere or known)
        sections[section][name] = value
    return sections
