"""From images to named answers. It needs no torch, so that exported models can use it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from everlearn.classifier.inbox import file_into, folder_name
from everlearn.classifier.reading import Framing, Reader, one_each, unlabelled
from everlearn.classifier.results import Guess, Prediction
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.data.sources import Item

UNKNOWN_THRESHOLD = 0.02

Scores = tuple[np.ndarray, np.ndarray]
"""Probabilities shaped (image, class), and each image's familiarity."""


@dataclass(frozen=True)
class Predictor:
    """It never changes, so any number of threads may use it while a classifier learns on."""

    classes: Sequence[str]
    framing: Framing
    score: Callable[[np.ndarray], Scores]
    """Takes uint8 pixels shaped (image, 3, size, size)."""
    confidence_threshold: float = 0.0
    device: str = "cpu"

    def predict(
        self,
        items: Sequence[Item],
        reader: Reader,
        top: int = 1,
        unknown_threshold: float | None = None,
    ) -> Iterator[tuple[Item, Prediction]]:
        """An answer for each readable image, as soon as its batch is done."""
        if unknown_threshold is not None and not 0 <= unknown_threshold <= 1:
            raise InputError(f"The unknown threshold must be from 0 to 1, not {unknown_threshold}.")
        if top < 1:
            raise InputError(f"top must be 1 or more, not {top}.")
        answered = False
        for rows, pixels in reader.batches(items, self.framing, "Predicting", self.device):
            batch, answered = [items[row] for row in rows], True
            paths = [item.name for item in batch]
            answers = self.answers(paths, self.score(pixels), top, unknown_threshold)
            yield from zip(batch, answers, strict=True)
        if items and not answered:
            raise NothingRead

    def answers(
        self,
        paths: Sequence[str],
        scores: Scores,
        top: int = 1,
        unknown_threshold: float | None = None,
    ) -> Iterator[Prediction]:
        threshold = UNKNOWN_THRESHOLD if unknown_threshold is None else unknown_threshold
        sure_from = self.confidence_threshold if threshold else 0  # 0 always names a class
        for path, probabilities, familiarity in zip(paths, *scores, strict=True):
            ranked = np.argsort(-probabilities, kind="stable")[:top]
            guesses = [Guess(self.classes[each], float(probabilities[each])) for each in ranked]
            best, familiarity = guesses[0], float(familiarity)
            known = familiarity >= threshold and best.confidence >= sure_from
            yield Prediction(
                path, best.label if known else None, best.confidence, familiarity, guesses
            )


class NothingRead(InputError):
    def __init__(self, message: str = "None of the images could be read.") -> None:
        super().__init__(message)


class Predicts:
    """How a classifier and an exported model are both asked."""

    @property
    def _predictor(self) -> Predictor:
        raise NotImplementedError

    def predict(
        self,
        images: Any,
        *,
        top: int = 3,
        unknown_threshold: float | None = None,
        strict: bool = False,
        aligned: bool = False,
        fps: float | None = None,
    ) -> list[Any]:
        """A `Prediction` for each readable image.

        With `aligned`, each entry must be one image, and gets None if it is missing or damaged.
        """
        predictor = self._predictor
        entries = one_each(images, strict, fps) if aligned else unlabelled(images, fps=fps)
        items = [item for item in entries if item is not None]
        found = predictor.predict(items, Reader(strict), top, unknown_threshold)
        if not aligned:
            return [prediction for _, prediction in found]
        answers: dict[Item | None, Prediction] = {}
        with suppress(NothingRead):
            answers.update(found)
        return [answers.get(entry) for entry in entries]

    def iter_predict(
        self,
        images: Any,
        *,
        top: int = 3,
        unknown_threshold: float | None = None,
        strict: bool = False,
        fps: float | None = None,
        sort_into: str | os.PathLike[str] | None = None,
        move: bool = False,
    ) -> Iterator[Prediction]:
        """Each answer as soon as it is known. `sort_into` copies its image to a class folder."""
        if move and sort_into is None:
            raise InputError("Moving needs a folder to sort the images into.")
        predictor, items = self._predictor, unlabelled(images, fps=fps)
        for item, prediction in predictor.predict(items, Reader(strict), top, unknown_threshold):
            if sort_into is not None:
                folder = user_path(sort_into) / folder_name(prediction.label)
                file_into(folder, item, move, predictor.framing.white)
            yield prediction
