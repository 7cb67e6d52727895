"""An image classifier that people teach, a few classes at a time."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np

from everlearn.classifier import editing, model_file
from everlearn.classifier.index import Row
from everlearn.classifier.journal import Journal
from everlearn.classifier.model_file import ModelFile
from everlearn.classifier.models.base import Model, Threshold
from everlearn.classifier.predicting import UNKNOWN_THRESHOLD, Predictor, Predicts
from everlearn.classifier.reading import Box, Progress, Reader, labelled, unlabelled
from everlearn.classifier.results import (
    Evaluation,
    Group,
    Learned,
    Lesson,
    Sample,
    Suspect,
    Tuning,
)
from everlearn.classifier.spec import ModelSpec, combined
from everlearn.classifier.teaching import teach
from everlearn.classifier.upkeep import audit, discovery, evaluation, explanation, tuning
from everlearn.core.device import choose_device
from everlearn.core.errors import InputError
from everlearn.core.files import real_path
from everlearn.core.folders import user_path
from everlearn.core.log import warn
from everlearn.data.frames import drop_similar
from everlearn.data.readers.columns import Columns
from everlearn.data.readers.in_memory import label_text

PathLike = str | os.PathLike[str]
DottedSettings = Mapping[str, Any] | None
Label = str | int


class Classifier(Predicts):
    """`settings` has dotted keys, as after `--set`. Warnings go to the logger "everlearn".

    Threads may share one. Changes take turns, and each is all or nothing. Everything else reads
    the model as it was when the call began, and never waits.
    """

    def __init__(
        self,
        method: str | None = None,
        encoder: str | None = None,
        *,
        settings: DottedSettings = None,
        device: str = "auto",
        fast: bool = False,
    ) -> None:
        if isinstance(method, os.PathLike) or str(method).endswith(".safetensors"):
            raise InputError(f"To open a model file, use Classifier.load({str(method)!r}).")
        spec = ModelSpec.resolve(combined(method, encoder, settings, fast))
        self._start(model_file.create(spec, choose_device(device)))

    # Files

    @classmethod
    def load(cls, path: PathLike, *, settings: DottedSettings = None, device: str = "auto") -> Self:
        """`settings` may say where the encoder's weights are now; it can change nothing else."""
        file = ModelFile(user_path(path))
        return cls._of(file.read(settings or {}, choose_device(device)), file.path)

    @classmethod
    @contextmanager
    def editing(
        cls,
        path: PathLike,
        method: str | None = None,
        encoder: str | None = None,
        *,
        settings: DottedSettings = None,
        device: str = "auto",
        create: bool = True,
        fast: bool = False,
    ) -> Iterator[Self]:
        """Load or create a model, and save it if the block succeeds. Other writers wait."""
        file, given = ModelFile(user_path(path)), combined(method, encoder, settings, fast)
        if not create and not file.path.exists():
            raise InputError(f"There is no model file at {file.path}.")
        with file.locked():
            if file.path.exists():
                classifier = cls._of(file.read(given, choose_device(device)), file.path)
            else:
                classifier = cls(settings=given, device=device)
            classifier._journal = journal = Journal(file.path)
            try:
                yield classifier
                file.write(classifier._model)
                journal.discard()
            finally:
                classifier._journal = None

    @classmethod
    def shared(
        cls,
        path: PathLike,
        *,
        settings: DottedSettings = None,
        defaults: DottedSettings = None,
        device: str = "auto",
        create: bool = True,
        fast: bool = False,
    ) -> Self:
        """A classifier that stays in step with its file, for a program that runs for long.

        Each change takes in what other processes wrote, and is on disk when it returns.
        `defaults` are settings that apply only if the model is created.
        """
        file, given = ModelFile(user_path(path)), combined(None, None, settings, fast)
        if create and not file.path.is_file():
            with file.locked():
                if not file.path.exists():
                    cls(settings={**(defaults or {}), **given}, device=device).save(path)
        classifier = cls._of(file.read(given, choose_device(device)).ready(), file.path)
        classifier._file = file
        return classifier

    def refresh(self) -> bool:
        """Take in a shared file that has changed. It does not wait for a change in progress."""
        if self._file is None or not self._writer.acquire(blocking=False):
            return False
        try:
            return self._take_in(self._file)
        finally:
            self._writer.release()

    def flush(self) -> None:
        """Fold a shared classifier's recent lessons into its file, so that a copy is whole."""
        unsettled = self._model.settled() is not self._model
        if self._file is not None and (self._file.has_side_files or unsettled):
            self._change(lambda model: model)

    def save(self, path: PathLike) -> None:
        if self._file is not None and real_path(user_path(path)) == real_path(self._file.path):
            self._change(lambda model: model)
        else:
            ModelFile(user_path(path)).write(self._model)

    def export(self, path: PathLike, *, resize: bool = True) -> None:
        """Write an ONNX model, after checking it with onnxruntime.

        Without `resize` it takes only images of its input size, as TensorRT and OpenVINO need.
        """
        from everlearn.classifier.export.writer import export

        model = self._model.settled()
        model.require_classes()
        export(model, _describe(model), user_path(path), resize)

    # What it knows

    @property
    def classes(self) -> dict[str, int]:
        """Each class and its number of images, in the order of an exported model's outputs."""
        return self._model.classes

    def info(self) -> dict[str, Any]:
        return _describe(self._model)

    def history(self) -> list[Lesson]:
        """The lessons, oldest first."""
        return editing.history(self._model)

    def samples(self, label: Label | None = None) -> list[Sample]:
        """The taught images, or those of one class, oldest first."""
        model = self._model
        name = None if label is None else editing.known_class(model, label)
        return [row.sample() for row in model.index.rows if name in (None, row.label)]

    def thumbnail(self, id: str) -> bytes | None:
        """A taught image as a small JPEG, if the model keeps thumbnails."""
        return self._model.index.thumbnails.get(id)

    # Answers

    @property
    def _predictor(self) -> Predictor:
        return self._model.predictor

    def embed(self, images: Any) -> np.ndarray:
        """A float32 row for each image, with the views side by side. Refuses a damaged image."""
        model = self._model.closed_form("give embeddings")
        batches = Reader(strict=True).batches(unlabelled(images), model.spec.framing, "Encoding")
        rows = [model.encoding(pixels).numpy() for _, pixels in batches]
        return np.concatenate([np.zeros((0, model.embeddings.shape[1]), np.float32), *rows])

    # Changes

    def learn(
        self,
        source: Any,
        labels: Any = None,
        *,
        strict: bool = False,
        ray: str | None = None,
        note: str | None = None,
        fps: float | None = None,
        columns: Columns | None = None,
        progress: Progress | None = None,
    ) -> Learned:
        """One lesson: a source, a list of paths to sources, or images with `labels`.

        `columns` names a list's columns, as in `{"label": "breed"}`.
        """
        items, note = [], None if note is None else str(note)
        for opened in labelled(source, labels, fps=fps, columns=columns):
            items += drop_similar(opened.train)
            if opened.test:
                warn(f"{len(opened.test):,} images of the test split are left for evaluate.")
        with self._writing() as model:
            reader, hurry = Reader(strict, progress), self._file is not None
            taught, learned = teach(model, items, reader, note, self._journal, ray, hurry)
            self._commit(taught, is_lesson=taught.spec.data == model.spec.data)
        return learned

    def undo(self, lesson: int | None = None) -> Lesson:
        """Become the model that was never given this lesson, or the last one. Returns it."""
        with self._writing() as model:
            found = editing.find_lesson(model.editable("undo a lesson"), lesson)
            self._commit(editing.undo(model, found.lesson))
            editing.warn_of_staying(model, found.lesson)
            editing.warn_of_emptied(model, self._model.index.classes)
        return found

    def forget(
        self,
        classes: Label | Iterable[Label] | None = None,
        images: Any = None,
        *,
        label: Label | None = None,
        dry_run: bool = False,
    ) -> int:
        """Become the model that never saw these classes and images. Returns how many went.

        `images` are files or ids. With `label`, they are removed from that class only.
        """
        with nullcontext(self._model) if dry_run else self._writing() as model:
            chosen = editing.choose(model.editable("forget exactly"), classes, images, label)
            if not dry_run:
                self._commit(editing.forget(model, chosen))
        rows = zip(model.index.rows, chosen, strict=True)
        editing.warn_of_emptied(model, (row.label for row, goes in rows if not goes), dry_run)
        return sum(chosen)

    def relabel(self, images: Any, to: Label, *, label: Label | None = None) -> int:
        """Move images to the class `to`: those under `label`, if given. Returns how many moved."""
        with self._writing() as model:
            chosen = editing.choose(model.editable("relabel images"), None, images, label)
            name, rows = label_text(to), model.index.rows
            self._commit(editing.relabel(model, chosen, name))
            editing.warn_of_emptied(model, self._model.index.classes)
        return sum(moves and row.label != name for moves, row in zip(chosen, rows, strict=True))

    def rename(self, old: Label, new: Label, *, join: bool = False) -> None:
        """With `join`, `new` may be a class already, and the two become one."""
        with self._writing() as model:
            names = editing.known_class(model, old), label_text(new)
            self._commit(editing.rename(model, *names, join))

    def merge(self, *others: "Classifier") -> Self:
        """Become the model that also saw the others' images. They stay as they are."""
        for other in others:
            if not isinstance(other, Classifier):
                raise InputError(
                    f"merge takes classifiers, not a {type(other).__name__}. "
                    "For files, use merge(Classifier.load(path), ...)."
                )
        paths = [self._path, *(other._path for other in others)]
        names = [str(path or f"model {number}") for number, path in enumerate(paths, 1)]
        self._change(lambda model: editing.merge(model, [other._model for other in others], names))
        return self

    def select(
        self,
        classes: Label | Iterable[Label] | None = None,
        images: Any = None,
        *,
        label: Label | None = None,
        lesson: int | None = None,
    ) -> Self:
        """A new classifier with only these classes and images, from only this lesson if given."""
        model = self._model.editable("give up some of its images")
        rows: list[Row | None] = list(model.index.rows)
        if lesson is not None:
            rows = model.index.of(editing.find_lesson(model, lesson).lesson)
        if lesson is None or any(each is not None for each in (classes, images, label)):
            chosen = editing.choose(model, classes, images, label)
            rows = [row if stays else None for row, stays in zip(rows, chosen, strict=True)]
        if not any(rows):
            raise InputError(f"Lesson {lesson} has none of these classes and images.")
        return self._of(model.rewritten(rows).changed_from(model))

    def set_crop(self, box: Box | None) -> None:
        """Read only this region from now on. Taught images stay as they were, even if repeated."""
        crop = box.tolist() if isinstance(box, np.ndarray) else box
        self._change(lambda model: model.updated(spec=model.spec.changed({"data.crop": crop})))

    # Looking after it

    def evaluate(
        self,
        source: Any = None,
        labels: Any = None,
        *,
        strict: bool = False,
        columns: Columns | None = None,
    ) -> Evaluation:
        """Score a source's test split, or all of it. With no source, cross-validate."""
        model = self._model
        return evaluation.summarise(_answers(model, source, labels, strict, columns), model.classes)

    def audit(self) -> list[Suspect]:
        """The taught images, with the likeliest to be mislabelled first."""
        self._model.require_classes()
        return audit.audit(self._model.editable("be audited"))

    def duplicates(self) -> list[list[Sample]]:
        """The groups of taught images that are nearly the same, largest first."""
        return audit.duplicates(self._model.editable("be audited"))

    def tune(
        self, precision: float, source: Any = None, labels: Any = None, *, dry_run: bool = False
    ) -> Tuning:
        """Answer only when confident enough for this share of answers to be right. 0: always."""
        if not 0 <= precision < 1:
            raise InputError(f"Give a precision from 0 to below 1, such as 0.98, not {precision}.")
        if not precision and not dry_run:
            self._change(lambda model: model.updated(threshold=Threshold()))
            return Tuning(0, 0, None, 1, [])
        answers = _answers(self._model, source, labels)
        result = tuning.tune(answers, precision)
        if not dry_run:
            if result.threshold is None:
                raise InputError(tuning.refusal(result, answers))
            threshold = Threshold(float(precision), result.threshold)
            self._change(lambda model: model.updated(threshold=threshold))
        return result

    def discover(
        self,
        images: Any,
        *,
        out: PathLike | None = None,
        unknown_only: bool = True,
        fps: float | None = None,
    ) -> list[Group]:
        """Group images into likely new classes, largest first. `out` gets a folder for each."""
        model = self._model.closed_form("discover classes")
        folder = None if out is None else user_path(out)
        return discovery.discover(model, unlabelled(images, fps=fps), unknown_only, folder)

    def explain(
        self,
        image: Any,
        *,
        label: Label | None = None,
        neighbours: int = 5,
        top: int = 3,
        heat_map: bool = True,
    ) -> explanation.Explanation:
        """The nearest taught images, and a map of the evidence for `label` or the best class."""
        model = self._model.closed_form("explain an answer")
        model.require_classes()
        name = None if label is None else editing.known_class(model, label)
        return explanation.explain(
            model, explanation.one_item(image), name, max(0, neighbours), max(1, top), heat_map
        )

    def __repr__(self) -> str:
        method, classes = self._model.spec.learner.name, self.classes
        return f"<Classifier {method}: {len(classes)} classes, {sum(classes.values())} images>"

    def __getstate__(self) -> Model:
        return self._model

    def __setstate__(self, model: Model) -> None:
        self._start(model)

    @classmethod
    def _of(cls, model: Model, path: Path | None = None) -> Self:
        classifier = cls.__new__(cls)
        classifier._start(model, path)
        return classifier

    def _start(self, model: Model, path: Path | None = None) -> None:
        """`path` only names the classifier in messages."""
        self._model, self._path, self._writer = model, path, threading.RLock()
        self._file: ModelFile | None = None
        self._journal: Journal | None = None

    @contextmanager
    def _writing(self) -> Iterator[Model]:
        """The latest model, which nobody else can change inside the block."""
        with self._writer, self._file.locked() if self._file else nullcontext():
            if self._file is not None:
                self._take_in(self._file)
            yield self._model

    def _commit(self, model: Model, is_lesson: bool = False) -> None:
        model = (model if is_lesson else model.settled()).changed_from(self._model).ready()
        went_stale = model.threshold.stale and not self._model.threshold.stale
        if self._file is not None:
            in_side_file = is_lesson and not went_stale  # which holds no threshold
            (self._file.write_lesson if in_side_file else self._file.write)(model)
        self._model = model
        if went_stale:
            warn(
                f"The model was tuned for a precision of {100 * model.threshold.precision:g}% "
                "before this change, so that may no longer hold. Tune it again."
            )

    def _change(self, change: Callable[[Model], Model]) -> None:
        with self._writing() as model:
            self._commit(change(model))

    def _take_in(self, file: ModelFile) -> bool:
        if changed := file.has_changed:
            self._model = file.read({}, self._model.device).after(self._model).ready()
        return changed


def _answers(
    model: Model, source: Any, labels: Any, strict: bool = False, columns: Columns | None = None
) -> evaluation.Answers:
    model.require_classes()
    if source is None:
        if labels is not None or columns:
            raise InputError("Labels and columns describe a source. Give one, or leave them out.")
        return evaluation.cross_validated(model)
    items = [
        item
        for each in labelled(source, labels, columns=columns)
        for item in each.test or each.train
    ]
    return evaluation.answers_on(model, items, Reader(strict))


def _describe(model: Model) -> dict[str, Any]:
    return {
        "method": model.spec.learner.name,
        "encoder": model.weights.get("name"),
        "encoder_sha256": model.weights.get("sha256"),
        "encoder_revision": model.weights.get("revision"),
        "images": sum(model.classes.values()),
        "classes": model.classes,
        "views": model.view_weights,
        "fast": model.spec.classifier.fast,
        "editable": model.is_editable,
        "unknown_threshold": UNKNOWN_THRESHOLD,
        "precision": model.threshold.precision,
        "confidence_threshold": model.threshold.confidence,
        "tuned_before_changes": model.threshold.stale,
        "settings": model.spec.settings(),
    }
