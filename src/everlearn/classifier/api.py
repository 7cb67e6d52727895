"""An image classifier that people teach, a few classes at a time."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import torch

from everlearn.classifier import model_file, predicting
from everlearn.classifier.calibration import UNKNOWN_THRESHOLD
from everlearn.classifier.distributed import encoding_on_ray
from everlearn.classifier.encoding import Journal
from everlearn.classifier.model import Model
from everlearn.classifier.reading import Skipped, digests, unlabelled, warn
from everlearn.classifier.recipe import Recipe
from everlearn.classifier.results import Evaluation, Learned, Prediction
from everlearn.classifier.teaching import several_labels, teach, warn_of_lookalikes
from everlearn.core.device import choose_device
from everlearn.core.errors import InputError, unknown_name
from everlearn.core.folders import user_path
from everlearn.data.items import some
from everlearn.data.readers.in_memory import is_path, label_text
from everlearn.data.sources import Item, Source, open_source

PathLike = str | os.PathLike[str]
DottedSettings = Mapping[str, Any] | None


class Classifier:
    """`settings` has dotted keys, as after `--set`. Warnings go to the logger "everlearn"."""

    def __init__(
        self,
        method: str | None = None,
        encoder: str | None = None,
        *,
        settings: DottedSettings = None,
        device: str = "auto",
    ) -> None:
        if isinstance(method, os.PathLike) or str(method).endswith(".safetensors"):
            raise InputError(f"To open a model file, use Classifier.load({str(method)!r}).")
        recipe = Recipe.resolve(_combined(method, encoder, settings))
        self._adopt(model_file.create(recipe, choose_device(device)))

    @classmethod
    def load(cls, path: PathLike, *, settings: DottedSettings = None, device: str = "auto") -> Self:
        """`settings` may say where the encoder's weights are now; it can change nothing else."""
        classifier = cls.__new__(cls)
        classifier._adopt(model_file.read(user_path(path), settings or {}, choose_device(device)))
        return classifier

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
    ) -> Iterator[Self]:
        """Load or create a model, and save it if the block succeeds. Other writers wait."""
        path, given = user_path(path), _combined(method, encoder, settings)
        if not create and not path.exists():
            raise InputError(f"There is no model file at {path}.")
        with model_file.locked(path):
            if path.exists():
                classifier = cls.load(path, settings=given, device=device)
            else:
                classifier = cls(settings=given, device=device)
            classifier._journal = journal = Journal.of_model(path)
            try:
                yield classifier
                classifier.save(path)
                journal.discard()
            finally:
                classifier._journal = Journal()

    def save(self, path: PathLike) -> None:
        model_file.write(user_path(path), self._model)

    @property
    def classes(self) -> dict[str, int]:
        """Each class and its number of images, in the order of an exported model's outputs."""
        return dict(zip(self._model.classes, self._model.counts.tolist(), strict=True))

    def info(self) -> dict[str, Any]:
        return {
            "method": self._model.recipe.kind.name,
            "encoder": self._model.weights.get("name"),
            "encoder_sha256": self._model.weights.get("sha256"),
            "images": sum(self.classes.values()),
            "classes": self.classes,
            "settings": self._model.recipe.settings(),
        }

    def learn(
        self, source: Any, labels: Any = None, *, strict: bool = False, ray: str | None = None
    ) -> Learned:
        """Learn one source, a list of paths to sources, or images with `labels`. All or nothing."""
        items: list[Item] = []
        for opened in _open(source, labels):
            items += opened.train
            if opened.test:
                warn(f"{len(opened.test):,} images of the test split are left for evaluate.")
        with encoding_on_ray(self._model, ray):
            learned = teach(self._model, items, strict, self._journal)
        self._journal.embeddings.clear()
        return learned

    def predict(
        self,
        images: Any,
        *,
        top: int = 3,
        unknown_threshold: float | None = None,
        strict: bool = False,
    ) -> list[Prediction]:
        """A prediction for each readable image. Below the threshold's familiarity, no label."""
        threshold = UNKNOWN_THRESHOLD if unknown_threshold is None else unknown_threshold
        if not 0 <= threshold <= 1:
            raise InputError(f"The unknown threshold must be from 0 to 1, not {threshold}.")
        if top < 1:
            raise InputError(f"top must be 1 or more, not {top}.")
        predicting.require_classes(self._model)
        found = predicting.predict(self._model, unlabelled(images), Skipped(strict), top, threshold)
        return [prediction for _, prediction in found]

    def evaluate(self, source: Any, labels: Any = None, *, strict: bool = False) -> Evaluation:
        """Score a source's test split, or all of it if it has none."""
        predicting.require_classes(self._model)
        items = [item for each in _open(source, labels) for item in each.test or each.train]
        skipped, taught = Skipped(strict), set(self._model.digests)
        readable = digests(items, skipped)
        found = predicting.predict(self._model, [item for _, item in readable], skipped)
        if not found:
            raise InputError("None of the images could be read.")
        if seen := sum(digest in taught for digest, _ in readable):
            warn(f"The model was taught {seen:,} of these images, which flatters it.")
        truth = [item.label for item, _ in found]
        if untaught := sorted(set(truth) - set(self._model.classes)):
            warn(f"These classes were never taught, and count as wrong: {some(untaught)}.")
        predictions = [prediction for _, prediction in found]
        return Evaluation.of(truth, predictions, self._model.classes, skipped.reasons)

    def forget(
        self, classes: str | int | Iterable[str | int] | None = None, images: Any = None
    ) -> int:
        """Become the model that never saw these classes and images. Returns how many went."""
        self._model.require_removal()
        listed: Any = () if classes is None else classes
        if isinstance(listed, str) or not isinstance(listed, Iterable) or _is_scalar(listed):
            listed = [listed]
        names = {self._known(name) for name in listed}
        found = [] if images is None else digests(unlabelled(images), Skipped(strict=True))
        if not names and not found:
            raise InputError("Name the classes or the images to forget.")
        taught, unwanted = set(self._model.digests), {digest for digest, _ in found}
        if strangers := [item.name for digest, item in found if digest not in taught]:
            message = f"The model was not taught {some(strangers)}. It knows a file by its bytes."
            if len(strangers) == len(found):
                raise InputError(message)
            warn(message)
        keep = [name not in names and key not in unwanted for key, name in self._model.examples()]
        self._model.forget(torch.tensor(keep, dtype=torch.bool))
        self._journal.discard()
        return keep.count(False)

    def rename(self, old: str | int, new: str | int) -> None:
        classes = self._model.classes
        old, new = self._known(old), label_text(new)
        if new != old and new in classes:
            raise InputError(f"There is already a class {new!r}. Choose another name.")
        classes[classes.index(old)] = new
        warn_of_lookalikes(classes, [new])

    def merge(self, *others: "Classifier") -> Self:
        """Become the model that also saw the others' images. They stay as they are."""
        model, old_classes = self._model, set(self._model.classes)
        model.require_merging()
        for other in others:
            if not isinstance(other, Classifier):
                raise InputError(
                    f"merge takes classifiers, not a {type(other).__name__}. "
                    "For files, use merge(Classifier.load(path), ...)."
                )
            other._model.require_merging()
            differences = model.recipe.differences(other._model.recipe)
            if not differences and model.weights["sha256"] != other._model.weights["sha256"]:
                differences = ["different encoder weights"]
            if differences:
                raise InputError(f"Only models with equal settings merge. Found {differences[0]}.")
        if others and model.recipe.classifier.fixed_size:
            warn("Fixed-size models list no images, so one that several saw counts for each.")
        for other in others:
            model.merge(other._model)
        if disputed := several_labels(model.examples()):
            pairs = sorted({" and ".join(names) for names in disputed.values()})
            warn(f"Images under several labels, {len(disputed):,} in all: {some(pairs)}.")
        warn_of_lookalikes(model.classes, set(model.classes) - old_classes)
        return self

    def export(self, path: PathLike) -> None:
        """Write an ONNX model, after checking it with onnxruntime. Needs the `onnx` extra."""
        from everlearn.classifier.export import export

        predicting.require_classes(self._model)
        export(self._model, user_path(path))

    def __repr__(self) -> str:
        method, classes = self._model.recipe.kind.name, self.classes
        return f"<Classifier {method}: {len(classes)} classes, {sum(classes.values())} images>"

    def _adopt(self, model: Model) -> None:
        self._model, self._journal = model, Journal()

    def _known(self, label: str | int) -> str:
        predicting.require_classes(self._model)
        if (name := label_text(label)) not in self._model.classes:
            raise unknown_name("class", name, self._model.classes)
        return name


def _combined(method: str | None, encoder: str | None, settings: DottedSettings) -> dict[str, Any]:
    combined = dict(settings or {})
    for key, value in {"method.name": method, "model.encoder": encoder}.items():
        if value is not None and combined.setdefault(key, value) != value:
            raise InputError(f"{key} is given twice, as {value!r} and {combined[key]!r}.")
    return combined


def _is_scalar(value: Any) -> bool:
    """A tensor of no dimensions claims to be iterable."""
    return getattr(value, "ndim", None) == 0


def _open(source: Any, labels: Any) -> list[Source]:
    several = labels is None and isinstance(source, list | tuple) and source
    parts = source if several and all(map(is_path, source)) else [source]
    sources = [open_source(part, labels) for part in parts]
    for note in dict.fromkeys(note for each in sources for note in each.warnings):
        warn(note)
    return sources
