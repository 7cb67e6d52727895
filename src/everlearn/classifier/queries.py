"""The half of `Classifier` that changes nothing."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from everlearn.classifier import changes
from everlearn.classifier.closed_form import closed_form, editable
from everlearn.classifier.inspection import evaluation as verdicts
from everlearn.classifier.inspection import sources
from everlearn.classifier.inspection import upkeep as inspection
from everlearn.classifier.inspection.model import InspectingModel
from everlearn.classifier.predicting import UNKNOWN_THRESHOLD, Predictor, Predicts, Scores
from everlearn.classifier.reading import Progress, Reader, labelled, unlabelled
from everlearn.classifier.results import (
    Change,
    Evaluation,
    Group,
    InspectionReport,
    Lesson,
    Prediction,
    Removed,
    Sample,
    Suggestion,
    Suspect,
)
from everlearn.classifier.session import Session
from everlearn.classifier.upkeep import audit, discovery, evaluation, explanation, suggesting
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.data.items import Item
from everlearn.data.readers.columns import Columns
from everlearn.store import features


class Queries(Predicts):
    _session: Session

    # What it knows

    @property
    def classes(self) -> dict[str, int]:
        """Each class and its number of images, in the order of an exported model's outputs."""
        return dict(self._session.model.classes)

    @property
    def revision(self) -> str:
        """It differs after every change, undo and redo."""
        return self._session.model.contents.revision

    @property
    def encoding_id(self) -> str:
        """It differs whenever `embed` would give other values."""
        return self._session.model.encoding_id

    def info(self) -> dict[str, Any]:
        model = self._session.model
        return {
            "method": model.spec.name,
            "encoder": model.weights.get("name"),
            "encoder_sha256": model.weights.get("sha256"),
            "encoder_revision": model.weights.get("revision"),
            "images": sum(model.classes.values()),
            "classes": dict(model.classes),
            "removed": model.contents.removed,
            "views": model.view_weights,
            "fast": model.spec.classifier.fast,
            "inspect": model.spec.classifier.inspect,
            "thresholds": model.thresholds if isinstance(model, InspectingModel) else {},
            "editable": model.is_editable,
            "unknown_threshold": UNKNOWN_THRESHOLD,
            "precision": model.threshold.precision,
            "confidence_threshold": model.threshold.confidence,
            "tuned_before_changes": not model.threshold.holds,
            "settings": model.spec.settings(),
        }

    def history(self) -> list[Lesson]:
        """The lessons, oldest first."""
        with self._session.reading() as (db, model):
            return changes.lessons(db, model.contents)

    def changes(self) -> list[Change]:
        """Every change, oldest first, with those that were undone."""
        with self._session.reading() as (db, model):
            return changes.describe(db, model.contents)

    def removed(self) -> list[Removed]:
        """The images that can be restored, under the change that took them away."""
        with self._session.reading() as (db, model):
            return changes.removed(db, model.contents)

    def samples(self, label: str | int | None = None) -> list[Sample]:
        """The taught images, or those of one class, oldest first."""
        with self._session.reading() as (db, model):
            rows = model.contents.taught
            if label is not None:
                rows = rows[rows["class"] == model.contents.class_ids[model.known_class(label)]]
            return changes.samples(db, model.contents, rows)

    def thumbnail(self, id: str) -> bytes | None:
        """A taught image as a small JPEG, if the model keeps thumbnails."""
        try:
            image = features.image_id(bytes.fromhex(id))
        except ValueError:
            return None
        with self._session.reading() as (db, model):
            taught = model.contents.taught
            for reading in taught["reading"][taught["image"] == image].tolist():
                return features.all_features(db, reading).get(features.THUMBNAIL)
        return None

    def digest(self, file_digest: bytes, crop: Any = None) -> bytes:
        """What a region of a file is known by, given the first 16 bytes of the file's SHA-256."""
        return self._session.model.spec.framing.digest(file_digest, crop)

    def knows(self, digests: Iterable[bytes]) -> set[bytes]:
        """Those of the digests whose images are taught."""
        listed = list(digests)
        ids = [features.image_id(digest) for digest in listed]
        known = np.isin(ids, self._session.model.contents.taught["image"])
        return {digest for digest, is_known in zip(listed, known, strict=True) if is_known}

    # Embeddings

    def embed(self, images: Any, *, crop: Any = None) -> np.ndarray:
        """A float32 row for each image, with the views side by side. Refuses a damaged image."""
        model = closed_form(self._session.model, "give embeddings")
        framing = model.spec.framing.within(crop)
        return model.embedder.of_items(unlabelled(images), framing, Reader(strict=True))[1]

    def predict_embeddings(self, embeddings: np.ndarray, *, top: int = 3) -> list[Prediction]:
        """The answers for rows that `embed` gave."""
        model = closed_form(self._session.model, "read embeddings")
        paths = [f"image {row}" for row in range(len(embeddings))]
        return list(model.predictor.answers(paths, model.scorer(embeddings), top))

    def predict_and_embed(
        self, images: Any, *, top: int = 3, unknown_threshold: float | None = None, crop: Any = None
    ) -> list[tuple[Prediction, np.ndarray | None]]:
        """Both from one pass. A trained model has no embeddings. Refuses a damaged image."""
        model = self._session.model
        if isinstance(model, InspectingModel):
            inspector, reader = model.predictor.within(crop), Reader(strict=True)
            looks = inspector.inspect(unlabelled(images), reader, top, unknown_threshold)
            return [(answer, look.embedding) for _, answer, look in looks]
        rows: list[np.ndarray | None] = []

        def score(pixels: np.ndarray) -> Scores:
            scores, embeddings = model.score_and_embed(pixels)
            rows.extend([None] * len(pixels) if embeddings is None else embeddings)
            return scores

        predictor = replace(model.predictor.within(crop), score=score)
        found = predictor.predict(unlabelled(images), Reader(strict=True), top, unknown_threshold)
        return list(zip([prediction for _, prediction in found], rows, strict=True))

    def group(self, embeddings: np.ndarray, *, join: bool = True) -> list[list[int]]:
        """Rows that look alike, largest group first. `join` unites groups that are hardly apart."""
        model = closed_form(self._session.model, "group images")
        return discovery.look_alikes(model, embeddings, join)

    # Looking after it

    def evaluate(
        self,
        source: Any = None,
        labels: Any = None,
        *,
        strict: bool = False,
        columns: Columns | None = None,
    ) -> Evaluation | InspectionReport:
        """Score a source's test split, or all of it. With no source, cross-validate."""
        self._session.model.require_classes()
        if isinstance(model := self._session.model, InspectingModel) and source is not None:
            examples = sources.examples(source, labels, model.classes, columns=columns)
            return verdicts.on_examples(model, examples, Reader(strict))
        if (items := labelled_items(source, labels, columns)) is None:
            if isinstance(model, InspectingModel):
                return verdicts.estimate(self._session)
            return evaluation.estimate(self._session)
        return evaluation.on_source(self._session.model, items, Reader(strict))

    def audit(self) -> list[Suspect]:
        """The taught images, with the likeliest to be mislabelled or defective first."""
        if isinstance(self._session.model, InspectingModel):
            return inspection.audit(self._session)
        return audit.audit(self._session)

    def duplicates(self) -> list[list[Sample]]:
        """The groups of taught images that are nearly the same, largest first."""
        with self._session.reading() as (db, current):
            model = editable(current, "be audited")
            samples = changes.samples(db, model.contents, model.contents.taught)
        return audit.duplicates(model, samples)

    def suggest(
        self,
        images: Any,
        *,
        count: int = 20,
        out: str | os.PathLike[str] | None = None,
        fps: float | None = None,
        progress: Progress | None = None,
    ) -> list[Suggestion]:
        """The images of a pile that are most worth labelling, best first. `out` gets copies."""
        items, folder = unlabelled(images, fps=fps), None if out is None else user_path(out)
        return suggesting.suggest(self._session, items, count, Reader(progress=progress), folder)

    def discover(
        self,
        images: Any,
        *,
        out: str | os.PathLike[str] | None = None,
        unknown_only: bool = True,
        fps: float | None = None,
    ) -> list[Group]:
        """Group images into likely new classes, largest first. `out` gets a folder for each."""
        model = closed_form(self._session.model, "discover classes")
        folder = None if out is None else user_path(out)
        return discovery.discover(model, unlabelled(images, fps=fps), unknown_only, folder)

    def explain(
        self,
        image: Any,
        *,
        label: str | int | None = None,
        neighbours: int = 5,
        top: int = 3,
        heat_map: bool = True,
        crop: Any = None,
    ) -> explanation.Explanation:
        """The nearest taught images, and a map of the evidence for `label` or the best class."""
        item, neighbours, top = explanation.one_item(image), max(0, neighbours), max(1, top)
        if isinstance(self._session.model, InspectingModel):
            return inspection.explain(self._session, item, label, neighbours, top, heat_map, crop)
        return explanation.explain(self._session, item, label, neighbours, top, heat_map, crop)

    @property
    def _predictor(self) -> Predictor:
        return self._session.model.predictor

    def __repr__(self) -> str:
        method, classes = self._session.model.spec.name, self.classes
        return f"<Classifier {method}: {len(classes)} classes, {sum(classes.values())} images>"


def labelled_items(source: Any, labels: Any, columns: Columns | None = None) -> list[Item] | None:
    """A source's test split, or all of it."""
    if source is None:
        if labels is not None or columns:
            raise InputError("Labels and columns describe a source. Give one, or leave them out.")
        return None
    opened = labelled(source, labels, columns=columns)
    return [item for each in opened for item in each.test or each.train]
