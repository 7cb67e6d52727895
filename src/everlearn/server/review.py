"""The latest images that the model was unsure of, for someone to label. They stay in memory."""

import hashlib
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from starlette.exceptions import HTTPException

from everlearn.classifier.results import Prediction
from everlearn.server import limits
from everlearn.server.uploads import Upload

UNSURE_BELOW = 0.7


def outcome(prediction: Prediction) -> str:
    if prediction.label is None:
        return "unknown"
    return "unsure" if prediction.confidence < UNSURE_BELOW else "known"


@dataclass
class Frame:
    id: str
    upload: Upload
    prediction: Prediction
    time: datetime
    group: int | None = None
    """Which unknown images look like it, once that has been asked."""
    settled: bool = False
    """Labelled or dismissed. It is held for an undo, until its room is needed."""


class Review:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.keeping = capacity > 0
        self._frames: dict[str, Frame] = {}
        self._lock = threading.Lock()

    def offer(self, upload: Upload, prediction: Prediction) -> None:
        if not self.keeping or outcome(prediction) == "known":
            return
        key = hashlib.sha256(upload.content).hexdigest()[:32]
        with self._lock:
            if not self.keeping:
                return
            frames = self._frames
            frames.setdefault(key, Frame(key, upload, prediction, datetime.now(UTC)))
            size = sum(len(frame.upload.content) for frame in frames.values())
            for frame in sorted(frames.values(), key=lambda frame: not frame.settled):
                if len(frames) <= self.capacity and size <= limits.KEPT_BYTES:
                    break
                size -= len(frames.pop(frame.id).upload.content)

    def waiting(self) -> list[Frame]:
        """Newest first."""
        with self._lock:
            return [frame for frame in reversed(self._frames.values()) if not frame.settled]

    def find(self, ids: Iterable[str]) -> list[Frame]:
        with self._lock:
            try:
                return [self._frames[key] for key in dict.fromkeys(ids)]
            except KeyError as error:
                raise HTTPException(404, f"The image {error} is no longer kept.") from None

    def settle(self, ids: Iterable[str], settled: bool = True) -> None:
        with self._lock:
            for key in self._frames.keys() & ids:
                self._frames[key].settled = settled

    def switch(self, keeping: bool) -> None:
        with self._lock:
            self.keeping = keeping
            if not keeping:
                self._frames.clear()
