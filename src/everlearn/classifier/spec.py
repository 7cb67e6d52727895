"""The settings of a classifier. They are chosen when it is created, and saved with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator

from everlearn.classifier.reading import Box, Framing
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.layout import Scenario
from everlearn.core.settings import Settings, flatten, resolve
from everlearn.learner.base import Learner
from everlearn.methods.registry import get_method
from everlearn.nn.config import ModelConfig

DEFAULT_METHOD = "slda"
WEIGHTS_KEY = "model.encoder_weights"

# The papers' width and image size would take a CPU seconds for each batch.
_TRAINED_DEFAULTS = {"data.size": 64, "model.width": 20}
# Only these matter where no network is trained.
_CLOSED_FORM_KEYS = (
    "method.",
    "model.encoder",
    "data.size",
    "data.crop",
    "data.white_level",
    "classifier.",
)
_TRAINING_KEYS = ("model.encoder_layers", "classifier.epochs")
# Other settings follow from these, so a difference in them is the one to report.
_CAUSES = ("model.encoder", "classifier.fast", "data.size")


class ImageOptions(Settings):
    size: int | None = Field(None, ge=8, le=1024)
    """Side of the square that images are resized to."""
    flip: bool = True
    """Whether a trained method may mirror an image."""
    crop: tuple[NonNegativeFloat, ...] | None = None
    """The region to read: left, top, right and bottom, as fractions or in pixels."""
    white_level: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The value that is white in high-bit images. Unset: chosen from the first lesson."""

    @field_validator("crop", mode="before")
    @classmethod
    def _listed(cls, crop: Any) -> Any:
        return crop.split(",") if isinstance(crop, str) else crop

    @field_validator("crop")
    @classmethod
    def _is_a_box(cls, crop: Box | None) -> Box | None:
        if crop is not None and not (len(crop) == 4 and crop[0] < crop[2] and crop[1] < crop[3]):
            raise ValueError("give left, top, right and bottom, as in [0.25,0,0.75,1]")
        if crop is not None and max(crop) > 1 and any(edge % 1 for edge in crop):
            raise ValueError("give four fractions from 0 to 1, or four whole numbers of pixels")
        return crop


class ClassifierOptions(Settings):
    fixed_size: bool = False
    """Keep no list of the images, so that the file grows with the classes only."""
    fast: bool = False
    """Read smaller images with an int8 encoder on ONNX Runtime."""
    keep_names: bool = True
    """Keep each image's file name."""
    thumbnails: bool = False
    """Keep a small picture of each image."""
    epochs: int | None = Field(None, ge=1, le=1000)
    """Passes of a trained method over new images. Unset: one, or up to five if they are few."""
    seed: NonNegativeInt = Field(0, lt=2**63)
    """Seed of training, and of ridge's random features."""


@dataclass(frozen=True)
class ModelSpec:
    learner: type[Learner]
    method: Any
    model: ModelConfig
    data: ImageOptions
    classifier: ClassifierOptions

    @classmethod
    def resolve(cls, settings: Mapping[str, Any], version: int = 2) -> Self:
        """Check dotted settings, and fill in the defaults of `version`."""
        values = dict(settings)
        learner = get_method(str(values.pop("method.name", DEFAULT_METHOD)))
        if not learner.closed_form:
            values = _TRAINED_DEFAULTS | values
        elif version > 1:
            values = {"method.views": "all"} | values
        if values.get(WEIGHTS_KEY) not in (None, "none", ""):
            values[WEIGHTS_KEY] = str(user_path(str(values[WEIGHTS_KEY])).absolute())
        sections: dict[str, type[Settings]] = {
            "method": learner.Config,
            "model": ModelConfig,
            "data": ImageOptions,
            "classifier": ClassifierOptions,
        }
        values = flatten({"model": learner.model_defaults}) | values
        spec = cls(learner, **resolve(values, sections, learner.name))
        learner.require(spec.scenario, spec.model)
        return spec

    @property
    def scenario(self) -> Scenario:
        """A method that needs task boundaries takes each lesson for a task."""
        name = self.learner.name
        if self.learner.shuffles_tasks:
            raise InputError(f"{name} needs all images at once. Choose another method.")
        for scenario in ("task-free", "class-incremental"):
            if scenario in self.learner.scenarios:
                return scenario
        raise InputError(
            f"{name} must be told the task of each image that it predicts, so it cannot "
            "be a classifier. Choose another method, such as slda or mufan."
        )

    @property
    def framing(self) -> Framing:
        size = self.data.size or _TRAINED_DEFAULTS["data.size"]
        return Framing(size, self.data.crop, self.data.white_level)

    def settings(self) -> dict[str, Any]:
        """Every setting that has an effect, under its dotted key."""
        sections = ("method", "model", "data", "classifier")
        values = flatten({name: getattr(self, name).model_dump(mode="json") for name in sections})
        return {"method.name": self.learner.name} | {
            key: value
            for key, value in values.items()
            if not self.learner.closed_form
            or (key.startswith(_CLOSED_FORM_KEYS) and key not in _TRAINING_KEYS)
        }

    def changed(self, settings: Mapping[str, Any]) -> Self:
        return self.resolve(self.settings() | dict(settings))

    def differences(self, other: Self, ignored: tuple[str, ...] = ()) -> list[str]:
        """Each as `key=this value, not the other`. Where the weights are kept does not count."""
        mine, theirs = self.settings(), other.settings()
        keys = [*_CAUSES, *mine] if self.learner is other.learner else ["method.name"]
        return [
            f"{key}={mine[key]}, not {theirs[key]}"
            for key in keys
            if _plain(mine[key]) != _plain(theirs[key]) and key not in (WEIGHTS_KEY, *ignored)
        ]

    def confirm(self, settings: Mapping[str, Any]) -> Self:
        """Settings given for an existing model must repeat its own, or locate its weights."""
        name = settings.get("method.name", self.learner.name)
        asked = self.changed(settings) if name == self.learner.name else self.resolve(settings)
        if differences := self.differences(asked):
            raise InputError(
                f"The model was created with {differences[0]}. "
                "Leave that setting out, or start a new model."
            )
        return asked


def combined(
    method: str | None, encoder: str | None, settings: Mapping[str, Any] | None, fast: bool
) -> dict[str, Any]:
    """Dotted settings, with those that have an argument of their own."""
    values = dict(settings or {})
    named = {"method.name": method, "model.encoder": encoder, "classifier.fast": fast or None}
    for key, value in named.items():
        if value is not None and values.setdefault(key, value) != value:
            raise InputError(f"{key} is given twice, as {value!r} and {values[key]!r}.")
    return values


def _plain(value: Any) -> Any:
    """A timm model's name means the same without its prefix."""
    return value.removeprefix("timm/") if isinstance(value, str) else value
