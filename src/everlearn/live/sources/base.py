"""What every kind of source gives."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

from PIL import Image

SILENT_SECONDS = 10
"""How long a camera may send nothing before the connection is given up."""

Load = Callable[[], bytes | Image.Image]


class Lost(Exception):
    """The source gives no pictures for now. The message says why, and holds no address."""


class Refused(Lost):
    """Cameras lock an account after a few wrong passwords, so the next try must wait."""

    def __init__(self) -> None:
        super().__init__("It refused the user name or the password.")


@dataclass(frozen=True)
class Frame:
    time: float
    """By `time.monotonic`, or the seconds from the start of a recording."""
    load: Load | None
    """Gives a picture, or its file. None says that the last one still stands."""
    path: str | None = None
    """Where it arrived in a folder. Such a picture is an occasion of its own, such as a part."""
    is_outdated: bool = False
    """A newer one is waiting."""


class Source(Protocol):
    is_recording: bool
    """It has its own clock and an end, and waits for its reader."""

    def frames(self, fps: float, stop: threading.Event) -> Generator[Frame, None, None]:
        """At most `fps` a second. Raises `Lost`, and may then be called again."""


def ticks(fps: float, stop: threading.Event) -> Iterator[None]:
    """Time that was lost to slow work is not made up for."""
    due = time.monotonic()
    while not stop.wait(due - time.monotonic()):
        due = max(due, time.monotonic() - 0.1 / fps) + 1 / fps
        yield


def latest_frames(
    arriving: Generator[Load, None, None], fps: float, stop: threading.Event
) -> Generator[Frame, None, None]:
    """Read a stream on another thread as fast as it comes, and give only its newest frame."""
    newest: list[Any] = []
    arrived, done = threading.Condition(), threading.Event()

    def offer(value: Frame | Exception) -> None:
        with arrived:
            newest[:] = [value]
            arrived.notify()

    def read() -> None:
        try:
            with closing(arriving):
                for load in arriving:
                    if done.is_set():
                        return
                    offer(Frame(time.monotonic(), load))
            raise Lost("Its stream ended.")
        except Exception as error:
            offer(error)

    def take(patience: float) -> Frame | Exception | None:
        deadline = time.monotonic() + patience
        with arrived:
            while not arrived.wait_for(lambda: newest, 0.1):
                if stop.is_set():
                    return None
                if time.monotonic() > deadline:
                    return Lost("It sends no pictures.")
            return newest.pop()

    reader = threading.Thread(target=read, name="everlearn-stream", daemon=True)
    reader.start()
    try:
        patience = 3 * SILENT_SECONDS  # for connecting, and for the first key frame
        for _ in ticks(fps, stop):
            taken, patience = take(patience), SILENT_SECONDS
            if isinstance(taken, Exception):
                raise taken
            if taken is not None:
                yield taken
    finally:
        done.set()
        reader.join(1)
