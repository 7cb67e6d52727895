"""A model's answers, with its classes named."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from everlearn.classifier.calibration import UNKNOWN_THRESHOLD
from everlearn.classifier.model import Model
from everlearn.classifier.reading import Skipped, pixel_batches
from everlearn.classifier.results import Guess, Prediction
from everlearn.core.errors import InputError
from everlearn.data.sources import Item


def require_classes(model: Model) -> None:
    if not model.classes:
        raise InputError("The model has no classes yet. Teach it some images with learn.")


@torch.no_grad()
def predict(
    model: Model,
    items: Sequence[Item],
    skipped: Skipped,
    top: int = 1,
    threshold: float = UNKNOWN_THRESHOLD,
) -> list[tuple[Item, Prediction]]:
    scorer = model.scorer()
    found: list[tuple[Item, Prediction]] = []
    for rows, images in pixel_batches(items, model.recipe.size, skipped, "Predicting"):
        batch = [items[row] for row in rows]
        paths = [item.name for item in batch]
        answers = name_answers(
            paths, model.classes, scorer(images.to(model.device)), top, threshold
        )
        found += zip(batch, answers, strict=True)
    if items and not found:
        raise InputError("None of the images could be read.")
    return found


def name_answers(
    paths: Sequence[str],
    classes: Sequence[str],
    scores: tuple[Tensor, Tensor],
    top: int = 1,
    threshold: float = UNKNOWN_THRESHOLD,
) -> Iterator[Prediction]:
    probabilities, familiarities = scores
    ranked = probabilities.sort(dim=1, descending=True, stable=True)
    columns = (ranked.indices[:, :top].tolist(), ranked.values[:, :top].tolist())
    for path, labels, values, familiarity in zip(
        paths, *columns, familiarities.tolist(), strict=True
    ):
        guesses = [
            Guess(classes[label], value) for label, value in zip(labels, values, strict=True)
        ]
        label = None if familiarity < threshold else guesses[0].label
        yield Prediction(path, label, values[0], familiarity, guesses)
