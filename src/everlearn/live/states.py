"""From an answer for each frame to what has lasted."""

from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")

_FEWEST_FRAMES = 3
_DOUBT = 10
_DEFENCE = 3


class Steady(Generic[T]):
    """A value that changes only when another has lasted `hold` seconds and three frames.

    It is a cumulative sum test. A frame adds its duration to the evidence for its answer, or a
    tenth of that if it is doubtful. A frame that agrees with the present value takes three times
    as much from every rival, so answers that flicker never add up to a change.
    """

    def __init__(self, hold: float, value: T) -> None:
        self.hold, self.value = hold, value
        self._evidence: dict[T, float] = {}

    @property
    def is_challenged(self) -> bool:
        return bool(self._evidence)

    def update(self, answer: T, seconds: float, doubtful: bool = False) -> bool:
        """Count a frame that came `seconds` after the last. True if the value changes."""
        weight = min(seconds, self.hold / _FEWEST_FRAMES)
        if answer == self.value:
            left = {key: each - _DEFENCE * weight for key, each in self._evidence.items()}
            self._evidence = {key: each for key, each in left.items() if each > 0}
            return False
        evidence = self._evidence.get(answer, 0) + (weight / _DOUBT if doubtful else weight)
        if evidence < 0.999 * self.hold:  # the sum is rounded
            self._evidence[answer] = evidence
            return False
        self.value, self._evidence = answer, {}
        return True


class DriftDetector:
    """Drift begins when a third of the answers are unknown in each of three periods in a row.

    It ends after three periods with under a tenth. So whoever walks by is no drift.
    """

    def __init__(self, period: float) -> None:
        self.period, self.drifting = period, False
        self._shares: deque[float] = deque(maxlen=3)
        self._seconds, self._frames, self._unknown = 0.0, 0, 0

    @property
    def share(self) -> float:
        return sum(self._shares) / max(len(self._shares), 1)

    def wait(self, seconds: float) -> None:
        self._seconds += seconds

    def update(self, is_unknown: bool, seconds: float) -> bool:
        """Count a frame that came `seconds` after the last. True if drift begins or ends."""
        self._seconds += seconds
        self._frames += 1
        self._unknown += is_unknown
        if self._seconds < 0.999 * self.period or self._frames < _FEWEST_FRAMES:
            return False
        self._shares.append(self._unknown / self._frames)
        self._seconds, self._frames, self._unknown = 0.0, 0, 0
        if len(self._shares) < 3:
            return False
        turns = max(self._shares) < 0.1 if self.drifting else min(self._shares) >= 1 / 3
        if turns:
            self.drifting = not self.drifting
        return turns
