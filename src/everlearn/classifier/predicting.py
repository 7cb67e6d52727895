"""From images to named answers, for classifiers and for exported models."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from everlearn.classifier.errors import NothingRead
from everlearn.classifier.inbox import file_into, folder_name
from everlearn.classifier.reading import Framing, Reader, one_each, unlabelled
from everlearn.classifier.results import Guess, Inspection, Prediction
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.data.items import Item
from everlearn.data.readers.in_memory import image_item, is_path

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

    def within(self, crop: Any) -> Self:
        return replace(self, framing=self.framing.within(crop))

    def predict(
        self,
        items: Sequence[Item],
        reader: Reader,
        top: int = 1,
        unknown_threshold: float | None = None,
    ) -> Iterator[tuple[Item, Prediction]]:
        """An answer for each readable image, as soon as its batch is done."""
        check_options(top, unknown_threshold)
        answered = False
        for rows, pixels in reader.batches(items, self.framing, "Predicting"):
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


def check_options(top: int, unknown_threshold: float | None) -> None:
    if unknown_threshold is not None and not 0 <= unknown_threshold <= 1:
        raise InputError(f"The unknown threshold must be from 0 to 1, not {unknown_threshold}.")
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}.")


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
        crop: Any = None,
    ) -> list[Any]:
        """A `Prediction` for each readable image.

        With `aligned`, each entry must be one image, and gets None if it is missing or damaged.
        `crop` is a region to read in place of the model's own.
        """
        predictor = self._predictor.within(crop)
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
        crop: Any = None,
    ) -> Iterator[Prediction]:
        """Each answer as soon as it is known. `sort_into` copies its image to a class folder.

        `images` may be endless: an iterator is asked for an entry once the last is answered.
        """
        if move and sort_into is None:
            raise InputError("Moving needs a folder to sort the images into.")
        predictor, reader = self._predictor.within(crop), Reader(strict)
        if _is_stream(images):
            found = _as_they_come(predictor, images, strict, fps, top, unknown_threshold)
        else:
            found = predictor.predict(unlabelled(images, fps=fps), reader, top, unknown_threshold)
        for item, prediction in found:
            if sort_into is not None:
                folder = user_path(sort_into)
                if isinstance(prediction, Inspection):
                    folder /= "defective" if prediction.defective else "good"
                folder /= folder_name(prediction.label)
                file_into(folder, item, move, predictor.framing.white)
            yield prediction


def _is_stream(images: Any) -> bool:
    is_file = hasattr(images, "read")
    return isinstance(images, Iterable) and not isinstance(images, Sized) and not is_file


def _as_they_come(
    predictor: Predictor, images: Iterable[Any], strict: bool, fps: float | None, *options: Any
) -> Iterator[tuple[Item, Prediction]]:
    for index, entry in enumerate(images):
        image = entry[0] if isinstance(entry, tuple) and entry else entry  # (image, label)
        items = unlabelled([image if is_path(image) else image_item(image, index)], fps=fps)
        with suppress(NothingRead):  # the reader has named it
            yield from predictor.predict(items, Reader(strict), *options)
