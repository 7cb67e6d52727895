"""One camera, followed: frames in, events out."""

import ctypes
import io
import math
import platform
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from PIL import Image

from everlearn.classifier.errors import NoClasses
from everlearn.classifier.reading import Box, Framing, box_text
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.log import warn
from everlearn.data.images import BadImage, decode
from everlearn.live.change import cells_of
from everlearn.live.events import CameraLost, Event
from everlearn.live.model import Facts, Model
from everlearn.live.regions import WHOLE, RegionFile, Regions
from everlearn.live.sources import NamedSource
from everlearn.live.sources.base import Frame, Lost, Refused
from everlearn.live.tracking import Moment, Tracker

FPS = 2.0
HOLD = 1.0

_FIRST_RETRY, _LAST_RETRY, _RETRY_IF_REFUSED = 0.25, 2.0, 60.0
_GRACE_SECONDS = 2.0  # a camera that is back within this time was not lost
_REVIEW_SECONDS = 2.0  # between two offers from one region, or a passer-by would fill the queue
_NO_CLASSES = "The model has no classes yet. Teach it some."


class Camera:
    """One thread takes its `steps`, and any other may read its attributes.

    `regions` are fixed, or follow a file.
    """

    def __init__(
        self,
        source: NamedSource,
        model: Model,
        regions: Regions | RegionFile,
        fps: float | None = None,
        hold: float | None = None,
    ) -> None:
        self.fps, self.hold = check_pace(fps, hold)
        self.name, self.shown, self.source = source.name, source.shown, source.source
        self.model = model
        self.trackers: list[Tracker] = []
        self.picture: Image.Image | None = None
        """The latest, unless the source is lost."""
        self.size: tuple[int, int] | None = None
        self.online = False
        self.problem: str | None = None
        self.lost: CameraLost | None = None
        self.recent: deque[Event] = deque(maxlen=50)
        self.counts: Counter[str] = Counter()
        """Of "frames", of regions "encoded", and of each kind of event."""
        self.delay = 0.0
        """Seconds from the last frame's arrival to its answer."""
        self._standing: Image.Image | None = None  # a folder's last picture outlasts a loss
        self._content: bytes | None = None
        self._last_time: float | None = None
        self._regions, self._regions_lock = regions, threading.Lock()
        self._regions_problem: str | None = None
        self.read_regions()

    def present(self) -> list[Event]:
        """The events that still hold."""
        events = [
            event for each in self.trackers for event in (each.state, each.drift, each.defect)
        ]
        return [event for event in (*events, self.lost) if event is not None]

    def read_regions(self) -> None:
        """A region that stays as it was keeps its state."""
        with self._regions_lock:
            given = self._regions
            regions = given.of(self.name) if isinstance(given, RegionFile) else given
            known = {(each.name, each.box): each for each in self.trackers}
            wanted: list[tuple[str | None, Box | None]] = [*regions.items()] or [(None, None)]
            self.trackers = [known.get(key) or Tracker(*key, self.hold) for key in wanted]

    def steps(self, stop: threading.Event, strict: bool = False) -> Iterator[list[Event]]:
        """The events of each frame, and of each failure to get one.

        With `strict`, a mistake that shows before the first answer is raised, not waited out.
        """
        retry, next_due = _FIRST_RETRY, -math.inf
        while not stop.is_set():
            try:
                with closing(self.source.frames(self.fps, stop)) as frames:
                    for frame in frames:
                        events = self._see(frame)
                        retry, next_due = _FIRST_RETRY, time.monotonic() + 1 / self.fps
                        yield self._noted(events)
                return
            except (Lost, EverlearnError) as error:
                is_early = strict and not self.counts["encoded"]
                if not isinstance(error, Lost) and (is_early or self.source.is_recording):
                    raise
                is_refused = isinstance(error, Refused)
                is_brief = time.monotonic() - next_due < _GRACE_SECONDS
                if is_refused or not (is_brief and self.online):
                    if isinstance(error, Lost):  # otherwise, regions may need to be drawn on it
                        self.picture = None
                    yield self.lose(str(error))
                _return_freed_memory()
                stop.wait(_RETRY_IF_REFUSED if is_refused else retry)
                retry = min(2 * retry, _LAST_RETRY)

    def _see(self, frame: Frame) -> list[Event]:
        facts = self.model.refresh()
        if frame.is_outdated and not facts.inspects:  # but no part goes uninspected
            return []
        if not self._load(frame, facts):
            return []
        self._follow_regions()
        stamp = frame.time if self.source.is_recording else _stamp(frame.time)
        seconds = 1 / self.fps if self._last_time is None else frame.time - self._last_time
        moment = Moment(
            self.name, frame.time, stamp, seconds, frame.path, frame.load is None, facts
        )
        try:
            events = self._answer(moment) if facts.has_classes else self._wait_for_classes()
        except NoClasses:  # the last one went a moment ago
            events = self._wait_for_classes()
        if self.lost is not None:
            events.insert(0, Event("reconnected", stamp, self.name))
        self.online, self.lost, self._last_time = True, None, frame.time
        self.counts["frames"] += 1
        if not self.source.is_recording:
            self.delay = time.monotonic() - frame.time
        return events

    def _load(self, frame: Frame, facts: Facts) -> bool:
        """False if there is no picture to count."""
        if frame.load is None:
            self.picture = self._standing
            if self.picture is None:
                self.problem = "No picture has arrived yet."
            return self.picture is not None
        try:
            loaded = frame.load()
            self.picture = decode(loaded, white=facts.white)
        except BadImage as error:
            if frame.path is None:
                raise Lost(f"Its picture cannot be read: {error}.") from error
            warn(f"Skipped {frame.path}: {error}")
            return False
        self.size = self.picture.size
        self._standing = None if frame.path is None else self.picture
        self._content = loaded if isinstance(loaded, bytes) else None
        return True

    def _answer(self, moment: Moment) -> list[Event]:
        trackers, picture = self.trackers, self.picture
        assert picture is not None
        parts = [cut(picture, each.box or moment.facts.crop, each.name) for each in trackers]
        cells = [cells_of(part) for part in parts]
        rows = [row for row, each in enumerate(trackers) if each.needs_answer(cells[row], moment)]
        if rows:
            answers = self.model.answer([parts[row] for row in rows], WHOLE)
            self.counts["encoded"] += len(rows)
            for row, (answer, embedding) in zip(rows, answers, strict=True):
                name = moment.path or " ".join(filter(None, (self.name, trackers[row].name)))
                trackers[row].take(replace(answer, path=name), embedding, cells[row], moment)
        events = []
        for row, tracker in enumerate(trackers):
            events += tracker.count(cells[row], moment)
            self._offer(tracker, picture if tracker.box is None else parts[row], moment)
        self.problem = None
        return events

    def _offer(self, tracker: Tracker, picture: Image.Image, moment: Moment) -> None:
        """Show Review each new answer. One that must wait is offered later, if it still stands."""
        review = self.model.review
        is_too_soon = moment.time - tracker.kept_at < _REVIEW_SECONDS and moment.path is None
        if review is None or tracker.unoffered is None or is_too_soon:
            return
        (answer, embedding), tracker.unoffered = tracker.unoffered, None
        content, crop = (self._content, None) if tracker.box is None else (None, WHOLE)
        file = content or partial(jpeg, picture)
        if review.offer(file, answer, embedding, name=answer.path, crop=crop):
            tracker.kept_at = moment.time

    def _wait_for_classes(self) -> list[Event]:
        with self._regions_lock:
            self.trackers = [Tracker(each.name, each.box, self.hold) for each in self.trackers]
        self.problem = _NO_CLASSES
        return []

    def _follow_regions(self) -> None:
        try:
            self.read_regions()
            self._regions_problem = None
        except InputError as error:
            if self._regions_problem != str(error):
                warn(f"The regions of {self.name} stay as they were. {error}")
            self._regions_problem = str(error)

    def lose(self, reason: str) -> list[Event]:
        if reason != self.problem:
            warn(f"Cannot follow {self.name} at {self.shown}, and will keep trying. {reason}")
        self.online, self.problem, self._last_time = False, reason, None
        for tracker in self.trackers:
            tracker.is_stale = True
        if self.lost is not None:
            return []
        self.lost = CameraLost("lost", _stamp(time.monotonic()), self.name, reason)
        return self._noted([self.lost])

    def _noted(self, events: list[Event]) -> list[Event]:
        self.recent.extendleft(events)
        self.counts.update(event.event for event in events)
        return events


def check_pace(fps: float | None, hold: float | None) -> tuple[float, float]:
    fps, hold = FPS if fps is None else fps, HOLD if hold is None else hold
    if not 1e-5 <= fps <= 1000:
        raise InputError(f"fps must be above 0 and at most 1,000, not {fps}.")
    if not 0 <= hold < math.inf:
        raise InputError(f"hold must be 0 or more seconds, not {hold}.")
    return fps, hold


def cut(picture: Image.Image, box: Box | None, name: str | None) -> Image.Image:
    """As the model cuts its own crop."""
    if box is None:
        return picture
    left, top, right, bottom = pixels = Framing(0, box).box(*picture.size)
    if not (left < right <= picture.width and top < bottom <= picture.height):
        what = "The model's crop" if name is None else f"The region {name!r}"
        raise InputError(
            f"{what}, {box_text(box)}, does not fit a picture of "
            f"{picture.width} x {picture.height} pixels."
        )
    return picture.crop(pixels)


def jpeg(picture: Image.Image, quality: int = 95) -> bytes:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality, subsampling=0)
    return file.getvalue()


def _return_freed_memory() -> None:
    """glibc would keep each closed decoder's pictures, and grow with every reconnection."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _stamp(monotonic: float) -> str:
    seconds = time.time() - (time.monotonic() - monotonic)
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
