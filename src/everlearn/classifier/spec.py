"""The settings of a classifier. They are chosen when it is created, and saved with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from everlearn.classifier.reading import Box, Framing, as_box
from everlearn.core.errors import InputError
from everlearn.core.extras import require_extra
from everlearn.core.folders import user_path
from everlearn.core.settings import Settings, flatten, resolve
from everlearn.encoders.factory import DEFAULT_ENCODER
from everlearn.heads.methods import METHODS

DEFAULT_METHOD = "slda"
WEIGHTS_KEY = "model.encoder_weights"

_SECTIONS = ("method", "model", "data", "classifier")
_TRAINING_KEYS = ("data.flip", "classifier.epochs")
# Other settings follow from these, so a difference in them is the one to report.
_CAUSES = ("model.encoder", "classifier.inspect", "classifier.fast", "data.size")


class EncoderOptions(Settings):
    encoder: str = Field(DEFAULT_ENCODER, pattern=r"\S")
    """The frozen, pre-trained encoder."""
    encoder_weights: str | None = Field(None, pattern=r"\S")
    """A local safetensors file with the encoder's weights, instead of a download."""


class ImageOptions(Settings):
    size: int | None = Field(None, ge=8, le=1024)
    """Side of the square that images are resized to. Unset: the encoder's own."""
    flip: bool = False
    """Whether a trained method may mirror an image."""
    crop: Box | None = None
    """The region to read: left, top, right and bottom, as fractions or in pixels."""
    white_level: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The value that is white in high-bit images. Unset: chosen from the first lesson."""

    _as_box = field_validator("crop", mode="before")(as_box)


class ClassifierOptions(Settings):
    fixed_size: bool = False
    """Keep no list of the images, so that the file grows with the classes only."""
    fast: bool = False
    """Read smaller images with an int8 encoder."""
    inspect: bool = False
    """Learn from good parts alone, and show where a part is defective."""
    inspect_size: int | None = Field(None, ge=56, le=1024)
    """Inspect with as many pixels as a square of this side has. Unset: 336, or 224 if fast."""
    keep_names: bool = True
    """Keep each image's file name."""
    thumbnails: bool = False
    """Keep a small picture of each image."""
    epochs: int | None = Field(None, ge=1, le=1000)
    """Passes of a trained method over new images. Unset: one, or up to five if they are few."""
    seed: NonNegativeInt = Field(0, lt=2**63)
    """Seed of training, and of ridge's random features."""

    @model_validator(mode="after")
    def _check_inspection(self) -> Self:
        if self.inspect and self.fixed_size:
            raise ValueError("an inspecting model keeps patches of each image, so its size grows")
        if self.inspect_size and not self.inspect:
            raise ValueError("classifier.inspect_size has no effect without --inspect")
        return self


@dataclass(frozen=True)
class ModelSpec:
    name: str
    """Of the method."""
    method: Any
    model: Any
    data: ImageOptions
    classifier: ClassifierOptions

    @classmethod
    def resolve(cls, settings: Mapping[str, Any]) -> Self:
        """Check dotted settings, and fill in the defaults."""
        values = dict(settings)
        name = str(values.pop("method.name", DEFAULT_METHOD))
        if values.get(WEIGHTS_KEY) not in (None, "none", ""):
            values[WEIGHTS_KEY] = str(user_path(str(values[WEIGHTS_KEY])).absolute())
        sections: dict[str, type[Settings]] = {
            "data": ImageOptions,
            "classifier": ClassifierOptions,
        }
        if name not in METHODS:
            spec = cls(**trained_models(name).resolve_settings(name, values, sections))
            if spec.classifier.inspect:
                raise InputError(f"{name} cannot inspect. Leave the method out.")
            return spec
        if "model.backbone" in values:
            raise InputError(
                f"{name} has no model.backbone: a classifier names it in model.encoder."
            )
        sections |= {"method": METHODS[name], "model": EncoderOptions}
        spec = cls(name, **resolve({"method.views": "all"} | values, sections, name))
        if spec.classifier.epochs not in (None, 1):
            raise InputError(f"{name} learns all it can in one pass. Unset classifier.epochs.")
        if len({size for size in (spec.data.size, spec.method.input_size) if size}) > 1:
            raise InputError("data.size and method.input_size are the same size here. Set one.")
        return spec

    @property
    def is_closed_form(self) -> bool:
        return self.name in METHODS

    @property
    def framing(self) -> Framing:
        assert self.data.size is not None  # a model has settled it
        detail = self.classifier.inspect_size
        return Framing(self.data.size, self.data.crop, self.data.white_level, detail)

    def settings(self) -> dict[str, Any]:
        """Every setting that has an effect, under its dotted key."""
        values = flatten({name: getattr(self, name).model_dump(mode="json") for name in _SECTIONS})
        without_effect = _TRAINING_KEYS if self.is_closed_form else ()
        return {"method.name": self.name} | {
            key: value for key, value in values.items() if key not in without_effect
        }

    def changed(self, settings: Mapping[str, Any]) -> Self:
        return self.resolve(self.settings() | dict(settings))

    def differences(self, other: Self, ignored: tuple[str, ...] = ()) -> list[str]:
        """Each as `key=this value, not the other`. Where the weights are kept does not count."""
        mine, theirs = self.settings(), other.settings()
        keys = [*_CAUSES, *mine] if self.name == other.name else ["method.name"]
        return [
            f"{key}={mine[key]}, not {theirs[key]}"
            for key in keys
            if _plain(mine[key]) != _plain(theirs[key]) and key not in (WEIGHTS_KEY, *ignored)
        ]

    def confirm(self, settings: Mapping[str, Any]) -> None:
        """Settings given for an existing model must repeat its own, or locate its weights."""
        is_same_method = settings.get("method.name", self.name) == self.name
        asked = self.changed(settings) if is_same_method else self.resolve(settings)
        if differences := self.differences(asked):
            raise InputError(
                f"The model was created with {differences[0]}. "
                "Leave that setting out, or start a new model."
            )


def trained_models(method: str) -> Any:
    """The door to the research wing, which has the methods that train a network."""
    require_extra("research", f"The method {method!r}, unlike {', '.join(METHODS)},")
    return import_module("everlearn.trained.model").TrainedModel


def combined(
    method: str | None,
    encoder: str | None,
    settings: Mapping[str, Any] | None,
    fast: bool,
    inspect: bool = False,
) -> dict[str, Any]:
    """Dotted settings, with those that have an argument of their own."""
    values = dict(settings or {})
    named = {"method.name": method, "model.encoder": encoder, "classifier.fast": fast or None}
    named["classifier.inspect"] = inspect or None
    for key, value in named.items():
        if value is not None and values.setdefault(key, value) != value:
            raise InputError(f"{key} is given twice, as {value!r} and {values[key]!r}.")
    return values


def _plain(value: Any) -> Any:
    """A timm model's name means the same without its prefix."""
    return value.removeprefix("timm/") if isinstance(value, str) else value
