"""The confidence that an answer needs, for the answers to reach a precision."""

from itertools import pairwise

import numpy as np

from everlearn.classifier.predicting import UNKNOWN_THRESHOLD
from everlearn.classifier.results import Tradeoff, Tuning
from everlearn.classifier.upkeep.evaluation import Answers, wilson_interval

_CURVE_POINTS = 50
# The precision must hold one standard error down: a threshold that only just reaches it on these
# images owes that partly to luck.
_MARGIN = 1.0


def tune(answers: Answers, precision: float) -> Tuning:
    """The lowest threshold that the answers support."""
    total = len(answers.labels)
    pairs = zip(answers.predictions, answers.labels, strict=True)
    known = sorted(
        (
            (each.confidence, each.top[0].label == label)
            for each, label in pairs
            if each.familiarity >= UNKNOWN_THRESHOLD
        ),
        reverse=True,
    )
    confidences = [confidence for confidence, _ in known]
    right = np.cumsum([is_right for _, is_right in known]).tolist()
    # Each threshold lies halfway to the next answer, so that rounding moves no answer across it.
    thresholds = [(a + b) / 2 for a, b in pairwise(confidences)] + [0.0]
    points = [
        Tradeoff(thresholds[at], right[at] / (at + 1), (at + 1) / total)
        for at in range(len(known))
        if thresholds[at] < confidences[at]
    ]
    supported = [
        point
        for point in points
        if wilson_interval(point.precision, point.coverage * answers.independent, _MARGIN)[0]
        >= precision
    ]
    curve = points[:: -max(1, len(points) // _CURVE_POINTS)]
    if not supported:
        return Tuning(precision, None, None, 0.0, curve)
    chosen = supported[-1]
    return Tuning(precision, chosen.threshold, chosen.precision, chosen.coverage, curve)


def refusal(tuning: Tuning, answers: Answers) -> str:
    needed = int(np.ceil(_MARGIN**2 * tuning.precision / (1 - tuning.precision) - 1e-9))
    if answers.independent < needed:
        why = f"that takes at least {needed:,} images that are not near-duplicates"
    else:
        why = "too many of its most confident answers are wrong, or there are too few of them"
    return (
        f"The images cannot support a precision of {100 * tuning.precision:g}%: {why}. "
        "Teach more, check the labels with audit, or ask for less. Nothing was changed."
    )
