"""A model as one safetensors file, and the lock that makes its writers take turns."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from everlearn.classifier.model import Model
from everlearn.classifier.reading import warn
from everlearn.classifier.recipe import Recipe
from everlearn.classifier.solved import SolvedModel
from everlearn.classifier.trained import TrainedModel
from everlearn.core import tensor_file
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import remove_leftovers
from everlearn.learner.closed_form import ClosedFormLearner

FORMAT_VERSION = 1
_KIND = "model"


def create(recipe: Recipe, device: torch.device) -> Model:
    solved = issubclass(recipe.kind, ClosedFormLearner)
    return SolvedModel.create(recipe, device) if solved else TrainedModel.create(recipe, device)


def read(path: Path, settings: Mapping[str, Any], device: torch.device) -> Model:
    tensors, metadata = tensor_file.load(path, _KIND, FORMAT_VERSION)
    model: Model
    try:
        recipe = _saved_recipe(path, metadata["settings"]).confirm(settings)
        if issubclass(recipe.kind, ClosedFormLearner):
            if sum(metadata["widths"]) != tensors["images.embeddings"].shape[1]:
                raise ValueError("its embeddings have the wrong width")
            model = SolvedModel.restore(recipe, device, metadata)
        else:
            model = TrainedModel.restore(recipe, device, metadata, tensors)
        model.load_state(tensors, metadata)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        detail = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is damaged: {detail}") from None
    return model


def _saved_recipe(path: Path, settings: Mapping[str, Any]) -> Recipe:
    try:
        return Recipe.resolve(settings)
    except InputError as error:  # the user gave none of these, and cannot correct them
        raise InputError(
            f"{path} needs a newer everlearn, or the package that provides its method. {error}"
        ) from None


def write(path: Path, model: Model) -> None:
    with locked(path):
        tensor_file.save(path, *model.state(), _KIND, FORMAT_VERSION)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """A thread may take the lock again. The system frees it if the process dies."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a model file, such as model.safetensors.")
    target = path.resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"), is_singleton=True)
    with ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except Timeout:
                warn(f"Waiting for another process to finish with {path}.")
                stack.enter_context(lock)
            remove_leftovers(path)  # a killed writer's copy may hold what was since forgotten
        except OSError as error:
            raise EverlearnError(f"Cannot write {path}: {error.strerror or error}.") from error
        yield
