"""How often a model is right: on labelled images, or by cross-validation on its own."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from everlearn.classifier.closed_form import editable
from everlearn.classifier.errors import NothingRead, OneClass
from everlearn.classifier.model import Model
from everlearn.classifier.predicting import UNKNOWN_THRESHOLD
from everlearn.classifier.reading import Reader
from everlearn.classifier.results import ClassScore, Confusion, Evaluation, Mistake
from everlearn.classifier.session import Session
from everlearn.classifier.upkeep.answers import Answers, answers_from, cross_validate, folds_of
from everlearn.classifier.upkeep.threshold import wilson_interval
from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.data.items import Item, some
from everlearn.store.contents import read_images
from everlearn.store.features import image_id

_FEW_IMAGES, _WEAK_RECALL = 10, 0.8
_MOSTLY = 0.9
_BY_LESSON = (
    "Each image was scored as if its lesson had not been taught. This assumes that new images "
    "will differ from the taught ones no more than the lessons differ from each other."
)
_UPPER_BOUND = (
    "This is an upper bound: images were scored by a model that knows others from the same lesson. "
    "For a real estimate, teach each class in several lessons from different days or places, or "
    "evaluate on new images."
)


def require_two_classes(model: Model) -> None:
    model.require_classes()
    if len(model.classes) < 2:
        raise OneClass(
            "With one class every answer names that class, so there is no accuracy to measure. "
            "Teach a second class, such as the things that must not pass for the first."
        )


def on_source(model: Model, items: Sequence[Item], reader: Reader) -> Evaluation:
    require_two_classes(model)
    paths, answers = answers_on(model, items, reader)
    result = summarise(
        answers, paths, np.ones(len(paths)), model.classes, model.threshold.confidence
    )
    return replace(result, skipped=reader.reasons)


def answers_on(model: Model, items: Sequence[Item], reader: Reader) -> tuple[list[str], Answers]:
    """The readable images' names, and the answers for them."""
    readable = reader.digests(items)
    rows, batches = [], []
    for positions, pixels in reader.batches(
        [e for _, e in readable], model.spec.framing, "Scoring"
    ):
        rows += [readable[each] for each in positions]
        batches.append(model.score_and_embed(pixels))
    if not rows:
        raise NothingRead
    images, labels = [image_id(digest) for digest, _ in rows], [item.label for _, item in rows]
    if seen := int(np.isin(images, model.contents.taught["image"]).sum()):
        warn(f"The model was taught {seen:,} of these images, which flatters it.")
    if untaught := sorted(set(labels) - set(model.classes)):
        warn(f"These classes were never taught, and count as wrong: {some(untaught)}.")
    probabilities, familiarity = (np.concatenate([e[0][part] for e in batches]) for part in (0, 1))
    kept = [embeddings.astype(np.float16) for _, embeddings in batches if embeddings is not None]
    embeddings = np.concatenate(kept) if kept else None
    answers = answers_from(model, (probabilities, familiarity), embeddings, labels, images)
    return [item.name for _, item in rows], answers


def estimate(session: Session) -> Evaluation:
    with session.reading() as (db, current):
        model = editable(current, "be scored without labelled images")
        require_two_classes(model)
        taught = model.contents.taught
        embeddings, images = model.embeddings(db), read_images(db, taught["image"])
    folds = folds_of(model)
    rows, answers = cross_validate(model, embeddings, np.arange(len(taught)), folds.numbers)
    if not len(rows):
        raise InputError("Every class has only one image, so none can be held out. Teach more.")
    paths = [images[each].path or images[each].name for each in taught["image"][rows].tolist()]
    firsts = np.unique(model.groups.numbers, return_index=True)[1]
    distinct = Counter(model.contents.names_of(taught[firsts]))
    # With the weights that the images have in the model, a long recording cannot drown the rest.
    weights = model.groups.weights[rows]
    result = summarise(answers, paths, weights, distinct, model.threshold.confidence)

    is_bound = np.average(folds.by_lesson[rows], weights=weights) < _MOSTLY
    assumption = _UPPER_BOUND if is_bound else _BY_LESSON
    if unscored := [name for name, count in model.classes.items() if count == 1]:
        assumption += f" It leaves out {some(unscored)}: a class needs two images to be scored."
    interval = (0.0, result.interval[1]) if is_bound else result.interval
    return replace(result, interval=interval, assumption=assumption, upper_bound=bool(is_bound))


def summarise(
    answers: Answers,
    paths: Sequence[str],
    weights: np.ndarray,
    taught: dict[str, int],
    sure_from: float,
) -> Evaluation:
    """`taught` is the number of different images that the model has of each class."""
    right, confidences = answers.right, answers.confidences
    unknown = (answers.familiarity < UNKNOWN_THRESHOLD) | (confidences < sure_from)
    names, numbers, sizes = np.unique(answers.labels, return_inverse=True, return_counts=True)
    totals = np.bincount(numbers, weights)
    recalls, unknowns = (100 * np.bincount(numbers, weights * e) / totals for e in (right, unknown))
    classes = {
        name: ClassScore(int(sizes[at]), float(recalls[at]), float(unknowns[at]), name in taught)
        for at, name in enumerate(names)
    }
    bins = np.minimum(10 * confidences, 9).astype(int)
    gaps = np.bincount(bins, weights * (confidences - right))
    accuracy = float(np.average(right, weights=weights))
    low, high = wilson_interval(accuracy, math.fsum(answers.shares), z=1.96)
    mistakes = [
        Mistake(paths[row], answers.labels[row], answers.guesses[row], float(confidences[row]))
        for row in np.flatnonzero(~right).tolist()
    ]
    pairs = Counter((each.label, each.predicted) for each in mistakes)
    ranked = sorted(pairs.items(), key=lambda entry: (-entry[1], entry[0]))
    return Evaluation(
        accuracy=100 * accuracy,
        images=len(right),
        calibration_error=float(100 * np.abs(gaps).sum() / weights.sum()),
        classes=classes,
        confusions=[Confusion(*pair, count) for pair, count in ranked],
        skipped=[],
        interval=(100 * float(low), 100 * float(high)),
        needs_images=_needs_images(classes, taught),
        mistakes=sorted(mistakes, key=lambda each: -each.confidence),
    )


def _needs_images(scores: dict[str, ClassScore], taught: dict[str, int]) -> list[str]:
    recalls = dict.fromkeys(taught, 1.0) | {name: s.accuracy / 100 for name, s in scores.items()}
    needy = [
        name
        for name, recall in recalls.items()
        if recall < _WEAK_RECALL or taught.get(name, 0) < _FEW_IMAGES
    ]
    return sorted(needy, key=lambda name: (recalls[name], taught.get(name, 0), name))
