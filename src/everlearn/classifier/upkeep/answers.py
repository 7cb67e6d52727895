"""A model's answers for images whose labels are known: from a source, or by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from everlearn.classifier.fitting import ranks_of
from everlearn.classifier.model import Model
from everlearn.classifier.predicting import Scores
from everlearn.heads.duplicates import numbered
from everlearn.heads.fusion import softmax

if TYPE_CHECKING:
    from everlearn.classifier.closed_form import ClosedFormModel

_LARGEST_FOLD = 1024
# Leaving out nearly all of a class would score a model that is much worse than the real one.
_LEAST_SHARE_LEFT = 0.25


@dataclass(frozen=True)
class Answers:
    labels: np.ndarray
    """The true classes, by name."""
    guesses: np.ndarray
    """The best classes."""
    confidences: np.ndarray
    familiarity: np.ndarray
    groups: np.ndarray
    """Near-duplicates have the same number, and count as one in an interval."""

    @property
    def right(self) -> np.ndarray:
        return self.labels == self.guesses

    @property
    def shares(self) -> np.ndarray:
        """Each group has 1 to divide among its images."""
        _, group, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        return 1 / sizes[group]


class Folds(NamedTuple):
    """For each row of `Contents.taught`."""

    numbers: np.ndarray
    by_lesson: np.ndarray
    """Whether its fold is made of whole lessons, so that it has no relatives among the rest."""


def answers_from(
    model: Model, scores: Scores, embeddings: np.ndarray | None, labels: Sequence[str], images: list
) -> Answers:
    """For images that were not taught, with their ids."""
    names = np.array(labels, object)
    numbers = np.unique(names, return_inverse=True)[1]
    groups = model.near_duplicates(embeddings, numbers, ranks_of(np.array(images, np.int64)))
    return Answers(names, *_best(model, scores[0]), scores[1], groups)


def folds_of(model: "ClosedFormModel") -> Folds:
    """What to leave out together: a class's lessons if it has several, else its near-duplicates."""
    contents = model.contents
    lessons = _joined(numbered(contents.targets, contents.taught["lesson"]), model.groups.numbers)
    by_lesson = _can_leave(model, lessons, _LEAST_SHARE_LEFT)
    numbers = np.where(by_lesson, lessons, folds_by_group(model) + len(lessons))
    # Images that are taught one at a time are lessons in name only.
    return Folds(numbers, by_lesson & (np.bincount(lessons)[lessons] > 1))


def folds_by_group(model: "ClosedFormModel") -> np.ndarray:
    """A group that is its whole class, or very large, can only be left out image by image."""
    groups = model.groups.numbers
    return np.where(_can_leave(model, groups, 0), groups, len(groups) + np.arange(len(groups)))


def cross_validate(
    model: "ClosedFormModel", embeddings: np.ndarray, rows: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, Answers]:
    """Answer for `rows` of the taught images, with their `embeddings`, leaving out their folds.

    Returns the rows that could be scored. An image that is alone in its class cannot.
    """
    labels, weights = model.contents.targets[rows], model.groups.weights[rows]
    guesses, confidences, familiarity = np.empty(len(rows), object), *np.zeros((2, len(rows)))
    scored = np.zeros(len(rows), bool)
    for part, logits, familiar in model.scorer.held_out(embeddings, labels, folds[rows], weights):
        guesses[part], confidences[part] = _best(model, softmax(logits))
        familiarity[part], scored[part] = familiar, True
    names = np.array(list(model.classes), object)[labels]
    columns = names, guesses, confidences, familiarity, model.groups.numbers[rows]
    return rows[scored], Answers(*(column[scored] for column in columns))


def _can_leave(model: "ClosedFormModel", folds: np.ndarray, share_left: float) -> np.ndarray:
    labels, weights = model.contents.targets, model.groups.weights
    whole = np.bincount(labels, weights)[labels]
    left = whole - np.bincount(folds, weights)[folds]
    return (left > share_left * whole) & (np.bincount(folds)[folds] <= _LARGEST_FOLD)


def _best(model: Model, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.array(list(model.classes), object)[probabilities.argmax(1)], probabilities.max(1)


def _joined(lessons: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Lessons that share a group of near-duplicates become one."""
    while True:
        lowest = lessons
        for parts in (groups, lessons):
            minima = np.full(len(parts), len(parts))
            np.minimum.at(minima, parts, lowest)
            lowest = minima[parts]
        if np.array_equal(lowest, lessons):
            return lessons
        lessons = lowest
