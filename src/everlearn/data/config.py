"""The settings under `data`."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from everlearn.core.settings import Settings

Column = PositiveInt | str | None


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
    path_column: Column = None
    label_column: Column = None
    split_column: Column = None
    domain_column: Column = None
    """In a list, the column with this role: its heading, or its number from 1."""
    white_level: PositiveFloat | None = None
    """The pixel value that means white in high-bit images. Unset: chosen for the whole source."""

    def columns(self) -> dict[str, str | int]:
        named = {
            role: getattr(self, f"{role}_column") for role in ("path", "label", "split", "domain")
        }
        return {role: column for role, column in named.items() if column is not None}

    @model_validator(mode="before")
    @classmethod
    def _never_mirror_digits(cls, values: Any) -> Any:
        of_digits = str(values.get("source")).lower() in ("svhn", "mnist", "digits")
        return {"flip": False, **values} if of_digits else values
