"""The model that answers for the cameras, as it is now."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from everlearn.classifier.api import Classifier
from everlearn.classifier.reading import Box
from everlearn.classifier.results import Prediction
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.log import warn
from everlearn.live.exported import ExportedFile
from everlearn.live.review import CAPACITY, Review

STILL_ANSWERS = "The last good model still answers."


@dataclass(frozen=True)
class Facts:
    """What a camera must know of one revision of the model."""

    revision: object
    has_classes: bool
    inspects: bool
    crop: Box | None
    white: float | None
    unknown_threshold: float


class Model:
    """Cameras may share one. `classifier` is a `Classifier`, or an `ExportedFile`."""

    def __init__(self, classifier: Any, review: Review | None = None) -> None:
        self.classifier, self.review = classifier, review
        self.facts = self._facts()
        self.failure: Exception | None = None
        """Why the file could not be read, while the last good model answers."""

    @classmethod
    def open(cls, path: Path, settings: Mapping[str, Any], device: str, keep: int | None) -> Self:
        """`keep` is the room in Review, which by default an exported model does not use."""
        if path.suffix.lower() != ".onnx":
            classifier = Classifier.shared(path, settings=settings, device=device, create=False)
            return cls(classifier, Review(classifier, path, CAPACITY if keep is None else keep))
        if settings or device not in ("auto", "cpu"):
            raise InputError("An exported model takes neither --set nor --device.")
        return cls(ExportedFile(path), Review(None, path, keep or 0))

    def follow_file(self) -> None:
        """Take in what anyone has changed. A damaged file leaves the last good model."""
        try:
            self.classifier.refresh()
            self.failure = None
        except (EverlearnError, OSError) as error:
            if str(self.failure) != str(error):
                warn(f"{error} {STILL_ANSWERS}")
            self.failure = error

    def refresh(self) -> Facts:
        self.follow_file()
        if self.classifier.revision != self.facts.revision:
            self.facts = self._facts()
        return self.facts

    def answer(
        self, pictures: list[Image.Image], crop: Box | None
    ) -> list[tuple[Prediction, np.ndarray | None]]:
        return self.classifier.predict_and_embed(pictures, crop=crop)

    def _facts(self) -> Facts:
        revision, info = self.classifier.revision, self.classifier.info()
        settings = info.get("settings", {})
        crop = info.get("crop", settings.get("data.crop"))
        return Facts(
            revision,
            bool(info["classes"]),
            bool(info.get("inspect")),
            tuple(crop) if crop else None,
            info.get("white_level", settings.get("data.white_level")),
            info["unknown_threshold"],
        )
