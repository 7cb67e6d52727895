"""How often a model is right: on labelled images, or by cross-validation on its own."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from everlearn.classifier.models.base import Model
from everlearn.classifier.models.closed_form import ClosedFormModel
from everlearn.classifier.predicting import NothingRead, Scores
from everlearn.classifier.reading import Reader
from everlearn.classifier.results import ClassScore, Confusion, Evaluation, Mistake, Prediction
from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.data.items import some
from everlearn.data.sources import Item
from everlearn.nn.closed_form.bursts import find_bursts

_FEW_IMAGES, _WEAK_RECALL = 10, 0.8
_ASSUMPTION = (
    "Each image was scored as if it and its near-duplicates had not been taught. This assumes that "
    "new images will be like the taught ones: expect less on another day, place or camera."
)


@dataclass(frozen=True)
class Answers:
    """A model's answers for images whose labels are known."""

    labels: list[str]
    predictions: list[Prediction]
    independent: int
    """How many there are, when near-duplicates count as one."""
    skipped: list[str] = field(default_factory=list)
    assumption: str | None = None
    distinct: dict[str, int] = field(default_factory=dict)
    """The taught images of each class, when near-duplicates count as one."""


def answers_on(model: Model, items: Sequence[Item], reader: Reader) -> Answers:
    predictor, readable = model.predictor, reader.digests(items)
    embeddings: list[Tensor] = []
    if isinstance(model, ClosedFormModel):
        predictor = replace(predictor, score=partial(_score_and_keep, model, embeddings))
    found = list(predictor.predict([item for _, item in readable], reader))
    if not found:
        raise NothingRead
    taught = {row.digest for row in model.index.rows}
    if seen := sum(digest in taught for digest, _ in readable):
        warn(f"The model was taught {seen:,} of these images, which flatters it.")
    labels = [item.label for item, _ in found]
    if untaught := sorted(set(labels) - set(model.index.classes)):
        warn(f"These classes were never taught, and count as wrong: {some(untaught)}.")
    independent = min(len(found), len({digest for digest, _ in readable}))
    if isinstance(model, ClosedFormModel):
        numbers = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
        bursts = find_bursts(model.heads, torch.cat(embeddings), numbers, torch.arange(len(found)))
        independent = len(bursts.unique())
    return Answers(labels, [answer for _, answer in found], independent, reader.reasons)


def _score_and_keep(model: ClosedFormModel, kept: list[Tensor], pixels: np.ndarray) -> Scores:
    embeddings = model.encoding(pixels)
    kept.append(embeddings.half())
    probabilities, familiarity = model.scorer(embeddings)
    return probabilities.numpy(), familiarity.numpy()


def cross_validated(model: Model) -> Answers:
    editable, predictor = model.editable("be scored without labelled images"), model.predictor
    bursts, index = editable.bursts(), model.index
    labels, used = [], set()
    predictions: list[Prediction] = []
    for positions, logits, familiarity in editable.cross_validate(editable.folds(bursts)):
        rows = [index.rows[position] for position in positions.tolist()]
        scores = logits.softmax(1).numpy(), familiarity.numpy()
        labels += [row.label for row in rows]
        predictions += predictor.answers([row.name or row.id for row in rows], scores)
        used.update(bursts[positions].tolist())
    if not labels:
        raise InputError("Every class has only one image, so none can be held out. Teach more.")
    # A burst's number is that of one of its rows.
    distinct = Counter(index.rows[burst].label for burst in bursts.unique().tolist())
    assumption = _ASSUMPTION
    if one_burst := [name for name, n in model.classes.items() if n > 1 == distinct[name]]:
        assumption += (
            f" The estimate is too high for {some(one_burst)}: all the images of such a class "
            "are near-duplicates, so they could only be left out one by one."
        )
    if unscored := [name for name, n in model.classes.items() if n == 1]:
        assumption += f" It leaves out {some(unscored)}: a class needs two images to be scored."
    return Answers(labels, predictions, len(used), assumption=assumption, distinct=distinct)


def summarise(answers: Answers, taught: dict[str, int]) -> Evaluation:
    labels, total = answers.labels, len(answers.labels)
    pairs: Counter[tuple[str, str]] = Counter()
    unknown: Counter[str] = Counter()
    gaps, mistakes = [0.0] * 10, []
    for label, each in zip(labels, answers.predictions, strict=True):
        best = each.top[0].label
        pairs[label, best] += 1
        unknown[label] += each.label is None
        gaps[min(int(10 * each.confidence), 9)] += each.confidence - (best == label)
        if best != label:
            mistakes.append(Mistake(each.path, label, best, each.confidence))
    classes = {
        name: ClassScore(n, 100 * pairs[name, name] / n, 100 * unknown[name] / n, name in taught)
        for name, n in sorted(Counter(labels).items())
    }
    accuracy = 1 - len(mistakes) / total
    low, high = wilson_interval(accuracy, answers.independent, z=1.96)
    ranked = sorted(pairs.items(), key=lambda entry: (-entry[1], entry[0]))
    return Evaluation(
        accuracy=100 * (total - len(mistakes)) / total,
        images=total,
        calibration_error=100 * sum(map(abs, gaps)) / total,
        classes=classes,
        confusions=[Confusion(*pair, n) for pair, n in ranked if pair[0] != pair[1]],
        skipped=answers.skipped,
        interval=(100 * low, 100 * high),
        needs_images=_needs_images(classes, taught | answers.distinct),
        mistakes=sorted(mistakes, key=lambda each: -each.confidence),
        assumption=answers.assumption,
    )


def wilson_interval(share: float, count: float, z: float) -> tuple[float, float]:
    pull = z * z / count
    middle, margin = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, (middle - margin) / (1 + pull)), min(1.0, (middle + margin) / (1 + pull))


def _needs_images(scores: dict[str, ClassScore], taught: dict[str, int]) -> list[str]:
    recalls = dict.fromkeys(taught, 1.0) | {name: s.accuracy / 100 for name, s in scores.items()}
    needy = [
        name
        for name, recall in recalls.items()
        if recall < _WEAK_RECALL or taught.get(name, 0) < _FEW_IMAGES
    ]
    return sorted(needy, key=lambda name: (recalls[name], taught.get(name, 0), name))
