"""The confidence that an answer needs, for the answers to reach a precision."""

from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

import numpy as np

from everlearn.classifier.fitting import ranks_of
from everlearn.classifier.model import Threshold
from everlearn.classifier.predicting import UNKNOWN_THRESHOLD
from everlearn.classifier.results import Tradeoff, Tuning
from everlearn.classifier.upkeep.answers import Answers, answers_from, cross_validate, folds_of

if TYPE_CHECKING:
    from everlearn.classifier.closed_form import ClosedFormModel

# The precision must hold one standard error down: a threshold that only just reaches it on these
# images owes that partly to luck.
MARGIN = 1.0

_CURVE_POINTS = 50
_ROWS_ENOUGH = 2000


def follow(db: Connection, model: "ClosedFormModel") -> Threshold:
    """Tune again after a change. If that fails, the threshold stays as `tune` left it."""
    contents = model.contents
    if contents.tuning is None:
        return Threshold()
    precision, checks = contents.tuning["precision"], contents.held_out
    found = None
    if len(contents.classes) > 1 and len(checks):
        embeddings = model.embedder.stored(db, checks["reading"])
        labels, images = contents.names_of(checks), checks["image"].tolist()
        answers = answers_from(model, model.scorer(embeddings), embeddings, labels, images)
        found = choose_threshold(answers, precision).threshold
    elif len(contents.classes) > 1 and model.is_editable:
        found = choose_threshold(own_answers(db, model, precision), precision).threshold
    if found is None:
        return Threshold(precision, contents.tuning["confidence"], holds=False)
    return Threshold(precision, found)


def own_answers(db: Connection, model: "ClosedFormModel", precision: float) -> Answers:
    """Cross-validate enough whole folds to show the precision, as this is done at each change."""
    folds = folds_of(model).numbers
    order = ranks_of(model.contents.taught["image"]).argsort(kind="stable")
    numbers, firsts, sizes = np.unique(folds[order], return_index=True, return_counts=True)
    by_rank, enough = firsts.argsort(), max(_ROWS_ENOUGH, 10 / (1 - precision))
    chosen = by_rank[sizes[by_rank].cumsum() - sizes[by_rank] < enough]
    rows = np.flatnonzero(np.isin(folds, numbers[chosen]))
    return cross_validate(model, model.embeddings(db, rows), rows, folds)[1]


def choose_threshold(answers: Answers, precision: float) -> Tuning:
    """The lowest threshold that the answers support. A group of near-duplicates counts as one."""
    known = np.flatnonzero(answers.familiarity >= UNKNOWN_THRESHOLD)
    known = known[np.argsort(-answers.confidences[known], kind="stable")]
    confidences, shares = answers.confidences[known].astype(float), answers.shares
    answered = shares[known].cumsum()
    precisions = (shares * answers.right)[known].cumsum() / answered
    # Each threshold lies halfway to the next answer, so that rounding moves no answer across it.
    thresholds = np.append((confidences[:-1] + confidences[1:]) / 2, 0.0)[: len(known)]
    points = np.flatnonzero(thresholds < confidences)
    tradeoffs = np.stack([thresholds, precisions, answered / shares.sum()], 1).tolist()
    curve = [Tradeoff(*tradeoffs[at]) for at in points[:: -max(1, len(points) // _CURVE_POINTS)]]
    lowest = wilson_interval(precisions[points], answered[points], MARGIN)[0]
    if not len(supported := points[lowest >= precision]):
        return Tuning(precision, None, None, 0.0, curve)
    threshold, reached, coverage = tradeoffs[supported[-1]]
    return Tuning(precision, threshold, reached, coverage, curve)


def wilson_interval(share: Any, count: Any, z: float) -> tuple[Any, Any]:
    """For numbers, or for arrays of them."""
    pull = z * z / count
    middle, margin = share + pull / 2, np.sqrt(pull * share * abs(1 - share) + pull**2 / 4)
    return np.clip((middle - margin) / (1 + pull), 0, 1), np.clip(
        (middle + margin) / (1 + pull), 0, 1
    )
