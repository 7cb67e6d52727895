"""A model as one safetensors file, with side files for the lessons that a server took since."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from everlearn.classifier.index import Index
from everlearn.classifier.models.base import Model, State, Threshold
from everlearn.classifier.models.closed_form import ClosedFormModel
from everlearn.classifier.models.trained import TrainedModel
from everlearn.classifier.spec import ModelSpec
from everlearn.core import locks, tensor_file
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import real_path, remove_leftovers, require_writable
from everlearn.core.log import warn

FORMAT_VERSION = 2
LESSON_VERSION = 1

_MOST_SIDE_FILES = 200


def create(spec: ModelSpec, device: torch.device) -> Model:
    return _kind(spec).create(spec, device)


class ModelFile:
    """It remembers what it last read or wrote, and so can tell when someone else has written."""

    def __init__(self, path: Path) -> None:
        self.path, self._target = path, real_path(path)
        self._side_folder = self._target.with_name(f".{self._target.name}.lessons")
        self._seen: tuple[object, list[str]] = (None, [])
        self._checksum = 0

    @property
    def has_changed(self) -> bool:
        """A file that is gone has not: the next change writes it again."""
        now = self._look()
        return now != self._seen and now[0] is not None

    @property
    def has_side_files(self) -> bool:
        return bool(self._seen[1])

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder. Name a file, such as model.safetensors.")
        require_writable(self.path)
        lock_file = self._target.with_name(f".{self._target.name}.lock")
        waiting = f"Waiting for another process to finish with {self.path}."
        with locks.locked(lock_file, lambda: warn(waiting)):
            with suppress(OSError):  # a killed writer's copy may hold what was since forgotten
                remove_leftovers(self._target)
            yield

    def read(self, settings: Mapping[str, Any], device: torch.device) -> Model:
        """Needs no lock. It starts again if a writer folds the side files in meanwhile."""
        if self.path.suffix.lower() == ".onnx":
            raise InputError(f"{self.path} is an exported model, which can only predict.")
        while True:
            seen = self._look()
            try:
                model, checksum = self._read(seen[1], settings, device)
            except InputError:
                if self._look() == seen:
                    raise
            else:
                if self._look()[0] == seen[0]:
                    self._seen, self._checksum = seen, checksum
                    return model

    def write(self, model: Model) -> None:
        with self.locked():
            self._checksum = tensor_file.save(self.path, *model.state(), "model", FORMAT_VERSION)
            shutil.rmtree(self._side_folder, ignore_errors=True)
            self._seen = self._look()

    def write_lesson(self, model: Model) -> None:
        """Keep the model's last lesson, which must be all that is new, without a large write."""
        usable = len(self._seen[1]) < _MOST_SIDE_FILES and self._target.exists()
        if not (usable and model.is_editable):
            self.write(model)
            return
        number = model.index.lessons[-1].number
        index, kept = model.index.rewritten(model.index.of(number))
        tensors, metadata = index.state()
        tensors["images.embeddings"] = model.editable("take lessons").embeddings[kept]
        try:
            readers = self._target.stat().st_mode & 0o066
            self._side_folder.mkdir(0o700 | readers | (readers & 0o044) >> 2, exist_ok=True)
        except OSError as error:
            raise EverlearnError(f"Cannot write {self._side_folder}: {error.strerror}.") from error
        path = self._side_folder / f"{self._checksum}-{number:09}.safetensors"
        tensor_file.save(path, tensors, metadata, "lesson", LESSON_VERSION)
        self._seen = self._look()

    def _read(
        self, side_files: list[str], settings: Mapping[str, Any], device: torch.device
    ) -> tuple[Model, int]:
        state = tensor_file.load(self.path, "model", FORMAT_VERSION)
        metadata, checksum = state[1], state[1]["checksum"]
        with _reported_as_damage(self.path):
            spec = self._saved_spec(metadata["settings"]).confirm(settings)
            model: Model = _kind(spec).restore(spec, device, state)
            precision, confidence, stale = Threshold(*metadata.get("threshold", ()))
            threshold = Threshold(float(precision), float(confidence), bool(stale))
        # Side files that name another checksum belong to a file that has been replaced.
        paths = [self._side_folder / name for name in side_files if name.startswith(f"{checksum}-")]
        if paths:
            with _reported_as_damage(self._side_folder):
                lessons = [tensor_file.load(path, "lesson", LESSON_VERSION) for path in paths]
                model = model.editable("take lessons").joined(*_as_one(lessons))
        return replace(model, threshold=threshold), checksum

    def _saved_spec(self, settings: Mapping[str, Any]) -> ModelSpec:
        try:
            return ModelSpec.resolve(settings, version=1)
        except InputError as error:  # the user gave none of these, and cannot correct them
            raise InputError(
                f"{self.path} needs a newer everlearn, or the package that provides its method. "
                f"{error}"
            ) from None

    def _look(self) -> tuple[object, list[str]]:
        try:
            status = self._target.stat()
        except OSError:
            return None, []
        names = sorted(path.name for path in self._side_folder.glob("*.safetensors"))
        return (status.st_ino, status.st_size, status.st_mtime_ns), names


def _kind(spec: ModelSpec) -> type[ClosedFormModel | TrainedModel]:
    return ClosedFormModel if spec.learner.closed_form else TrainedModel


def _as_one(lessons: list[State]) -> tuple[Index, torch.Tensor]:
    index, embeddings = Index(), []
    for tensors, metadata in lessons:
        index, new = index.joined(Index.restore(tensors, metadata))
        embeddings.append(tensors["images.embeddings"][new])
    return index, torch.cat(embeddings)


@contextmanager
def _reported_as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        detail = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is damaged: {detail}") from None
