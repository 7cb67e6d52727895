"""What every kind of model has. A model never changes: each change of its file makes a new one."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from sqlite3 import Connection
from typing import Any, NamedTuple, Self

import numpy as np

from everlearn.classifier.errors import CannotEdit, NoClasses
from everlearn.classifier.predicting import Predictor, Scores
from everlearn.classifier.reading import Framing, Reader
from everlearn.classifier.spec import ModelSpec
from everlearn.core.errors import unknown_name
from everlearn.data.items import Item
from everlearn.data.readers.in_memory import label_text
from everlearn.store.contents import Contents
from everlearn.store.embedding_cache import EmbeddingCache

Features = dict[str, np.ndarray]
"""What a model takes from one image, by kind."""


class Threshold(NamedTuple):
    """The precision that `tune` was asked for, and the confidence that an answer needs for it."""

    precision: float = 0.0
    confidence: float = 0.0
    holds: bool = True
    """False if the model has changed, and its images no longer show that precision."""


class Effort(NamedTuple):
    """How a lesson's images are read."""

    reader: Reader
    cache: EmbeddingCache | None = None
    ray: str | None = None


@dataclass(frozen=True, eq=False)
class Model(ABC):
    spec: ModelSpec
    contents: Contents
    threshold: Threshold

    @classmethod
    @abstractmethod
    def create(cls, db: Connection, spec: ModelSpec, device: str) -> None:
        """Write a model without images into empty tables."""

    @classmethod
    @abstractmethod
    def open(
        cls,
        db: Connection,
        contents: Contents,
        settings: Mapping[str, Any],
        device: str,
        earlier: "Model | None",
        changed: bool,
    ) -> Self:
        """The model in `db`, with whatever can be reused of an `earlier` one.

        If the tables have just been `changed`, it also writes what it derives from them.
        """

    @property
    @abstractmethod
    def weights(self) -> Mapping[str, str | None]:
        """The `name`, `sha256` and `revision` of the pre-trained weights, if there are any."""

    @abstractmethod
    def prepare(
        self, items: Mapping[bytes, Item], framing: Framing, effort: Effort
    ) -> dict[bytes, Features]:
        """What a lesson needs of each readable item, by digest."""

    @abstractmethod
    def absorb(
        self, db: Connection, images: np.ndarray, classes: np.ndarray, features: list[Features]
    ) -> None:
        """Learn these images for good. Only a model that is not editable is asked to."""

    @abstractmethod
    def score_and_embed(self, pixels: np.ndarray) -> tuple[Scores, np.ndarray | None]:
        """From uint8 pixels shaped (image, 3, size, size). A trained model has no embeddings."""

    @abstractmethod
    def graph(self) -> Any:
        """`score` as an ONNX model."""

    def score(self, pixels: np.ndarray) -> Scores:
        return self.score_and_embed(pixels)[0]

    def near_duplicates(self, embeddings: Any, labels: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """A group number for each image. Without embeddings, only copies can be told."""
        return ranks

    @property
    def classes(self) -> dict[str, int]:
        return self.contents.classes

    @property
    def view_weights(self) -> dict[str, float]:
        return {}

    @property
    def is_editable(self) -> bool:
        """Whether it keeps each image's features, and so can take an image out again."""
        return self.spec.is_closed_form and not self.spec.classifier.fixed_size

    @property
    def basis(self) -> list[Any]:
        """For a model that cannot be edited, this differs after any change of its answers."""
        crop = self.spec.data.crop
        return [sum(self.classes.values()), crop and list(crop)]

    @cached_property
    def encoding_id(self) -> str:
        """Equal for models that take the same features from an image."""
        settings = self.spec.settings()
        keys = ("model.encoder", "method.depths", "method.views", "classifier.fast")
        facts = [self.weights.get("sha256"), self.spec.framing.key, *map(settings.get, keys)]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]

    @property
    def predictor(self) -> Predictor:
        self.require_classes()
        framing, confidence = self.spec.framing, self.threshold.confidence
        return Predictor(list(self.classes), framing, self.score, confidence)

    def known_class(self, label: Any) -> str:
        self.require_classes()
        if (name := label_text(label)) not in self.classes:
            raise unknown_name("class", name, self.classes)
        return name

    def require_classes(self) -> None:
        if not self.classes:
            raise NoClasses("The model has no classes yet. Teach it some images with learn.")

    def require_closed_form(self, action: str) -> None:
        if not self.spec.is_closed_form:
            raise CannotEdit(
                f"A {self.spec.name} model cannot {action}: what it learned is mixed into its "
                "weights. Teach a new model, with the method slda or ridge."
            )

    def require_editable(self, action: str) -> None:
        self.require_closed_form(action)
        if not self.is_editable:
            raise CannotEdit(
                f"A fixed-size model cannot {action}, because it does not keep each image's "
                "embedding. Teach a new model without classifier.fixed_size."
            )
