"""One region over time: when to ask the model again, and what its answers add up to."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from everlearn.classifier.reading import Box
from everlearn.classifier.results import Inspection, Prediction
from everlearn.live.change import changed_share
from everlearn.live.events import Defect, Drift, Event, RegionEvent, StateChange
from everlearn.live.model import Facts
from everlearn.live.states import DriftDetector, Steady

_STALE_SECONDS = 30  # a change too faint to see is still found after this long
_COVERED = 0.02  # the share of a region that must change to explain a sudden "unknown"
_NO_STATE = object()


@dataclass(frozen=True)
class Moment:
    """A frame, as the regions of its camera see it."""

    camera: str
    time: float
    stamp: str | float
    """The time in its events."""
    seconds: float
    """Since the frame before."""
    path: str | None
    is_repeat: bool
    """No new picture has arrived in the folder."""
    facts: Facts


class Tracker:
    """`name` and `box` are None for the whole picture."""

    def __init__(self, name: str | None, box: Box | None, hold: float) -> None:
        self.name, self.box, self.hold = name, box, hold
        self.answer: Prediction | None = None
        self.state: StateChange | None = None
        self.is_stale = False
        """The camera was lost, and no frame has confirmed the state since."""
        self.defect: Defect | None = None
        self.drift: Drift | None = None
        self.unoffered: tuple[Prediction, np.ndarray | None] | None = None
        """The last answer and its embedding, until Review has seen them."""
        self.kept_at = -math.inf
        """When Review last kept a picture of it."""
        self._label = Steady[Any](hold, _NO_STATE)
        self._defective = Steady(hold, False)
        self._drift = DriftDetector(10 * (hold or 1))
        self._asked: np.ndarray | None = None
        self._asked_at = -math.inf
        self._revision: object = None
        self._agreeing: np.ndarray | None = None

    def needs_answer(self, cells: np.ndarray, moment: Moment) -> bool:
        is_new_part = moment.path is not None and moment.facts.inspects
        if self._asked is None or self._revision != moment.facts.revision or is_new_part:
            return True
        if np.array_equal(self._asked, cells):
            return False
        # One answer must not change the state merely by being repeated for a still scene.
        is_deciding = self._label.is_challenged or self._defective.is_challenged
        lasts = self.hold / 2 if is_deciding else _STALE_SECONDS
        return moment.time - self._asked_at >= lasts or changed_share(self._asked, cells) > 0

    def take(
        self, answer: Prediction, embedding: np.ndarray | None, cells: np.ndarray, moment: Moment
    ) -> None:
        if self._revision != moment.facts.revision:
            self._agreeing = None  # a correction explains a new answer, as a new picture does
        self.answer, self._revision = answer, moment.facts.revision
        self.unoffered = answer, embedding
        self._asked, self._asked_at = cells, moment.time

    def count(self, cells: np.ndarray, moment: Moment) -> list[Event]:
        """Count a frame, for which the last answer stands."""
        answer = self.answer
        assert answer is not None
        events: list[Event] = []
        where = moment.stamp, moment.camera, self.name

        doubtful = answer.label != self._label.value and self._is_doubtful(answer, cells, moment)
        if self._label.update(answer.label, moment.seconds, doubtful):
            previous = self.state.label if self.state else None
            confidence = round(answer.confidence, 4)
            self.state = StateChange("state", *where, answer.label, previous, confidence)
            events.append(self.state)
        if answer.label == self._label.value:
            self._agreeing, self.is_stale = cells, False

        defective = isinstance(answer, Inspection) and answer.defective
        if moment.path is not None:  # each picture in a folder is another part
            is_news = defective or self._defective.value
            self._defective = Steady(self.hold, defective)
        else:
            is_news = self._defective.update(defective, moment.seconds)
        if is_news and isinstance(answer, Inspection) and defective:
            self.defect = Defect("defect", *where, answer.anomaly, answer.spots, moment.path)
            events.append(self.defect)
        elif is_news:
            self.defect = None
            events.append(RegionEvent("defect_cleared", *where))

        if moment.is_repeat and moment.facts.inspects:  # one bad part before a pause is no drift
            self._drift.wait(moment.seconds)
        elif self._drift.update(answer.label is None, moment.seconds):
            kind = "drift" if self._drift.drifting else "drift_cleared"
            drift = Drift(kind, *where, round(self._drift.share, 2))
            self.drift = drift if self._drift.drifting else None
            events.append(drift)
        return events

    def _is_doubtful(self, answer: Prediction, cells: np.ndarray, moment: Moment) -> bool:
        """An answer that has changed without the picture, or that is only just unknown."""
        if self._agreeing is None:
            return False
        changed = changed_share(self._agreeing, cells)
        if answer.label is not None:
            return changed == 0
        threshold = moment.facts.unknown_threshold
        is_near = threshold / 2 <= answer.familiarity < threshold
        return changed < _COVERED or (is_near and answer.top[0].label == self._label.value)
