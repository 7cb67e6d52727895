"""What a camera reports. `dataclasses.asdict` gives an event's JSON."""

import json
from dataclasses import asdict, dataclass

from everlearn.classifier.results import Spot


@dataclass(frozen=True)
class Event:
    event: str
    """Its kind, such as "state". "reconnected" has no other fields."""
    time: str | float
    """ISO 8601 in UTC, or the seconds from the start of a video file."""
    camera: str

    @property
    def subject(self) -> tuple[object, ...]:
        """A later event with the same subject outdates this one."""
        kind = "lost" if self.event == "reconnected" else self.event.removesuffix("_cleared")
        return self.camera, getattr(self, "region", None), kind

    def to_json(self) -> str:
        return json.dumps(asdict(self))


@dataclass(frozen=True)
class CameraLost(Event):
    reason: str


@dataclass(frozen=True)
class RegionEvent(Event):
    region: str | None
    """None for the whole picture."""


@dataclass(frozen=True)
class StateChange(RegionEvent):
    label: str | None
    """None for unknown."""
    previous: str | None
    confidence: float


@dataclass(frozen=True)
class Drift(RegionEvent):
    unknown: float
    """The share of the recent answers, from 0 to 1."""


@dataclass(frozen=True)
class Defect(RegionEvent):
    anomaly: float
    spots: list[Spot]
    path: str | None
    """The picture, if it arrived in a folder."""
