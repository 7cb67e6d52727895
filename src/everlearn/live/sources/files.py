"""A video file, and a folder into which pictures arrive."""

import os
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.data.frames import video
from everlearn.data.images import BadImage, decode, is_image_name
from everlearn.data.images.limits import check_bytes
from everlearn.data.readers.files import DiskFile, stamp
from everlearn.live.sources.base import Frame, Load, Lost, latest_frames, ticks


class Recording:
    is_recording = True

    def __init__(self, path: Path) -> None:
        self._path = path

    def frames(self, fps: float, stop: threading.Event) -> Generator[Frame, None, None]:
        last = -1
        for seconds, load in self._played():
            if stop.is_set():
                return
            if (period := int((seconds + 0.005) * fps)) > last:  # times are rounded to 0.01
                last = period
                yield Frame(seconds, load)

    def _played(self) -> Iterator[tuple[float, Load]]:
        load = None
        try:
            for hundredths, load in video.play(DiskFile.at(self._path), 0):
                yield hundredths / 100, load
        except (BadImage, OSError) as error:
            raise InputError(f"Cannot read {self._path}: {error}.") from error
        if load is None:
            raise InputError(f"Cannot read {self._path}: it has no frames.")


class Replay(Recording):
    """A video file in place of a camera: at its own speed, over and over."""

    is_recording = False

    def frames(self, fps: float, stop: threading.Event) -> Generator[Frame, None, None]:
        return latest_frames(self._arriving(stop), fps, stop)

    def _arriving(self, stop: threading.Event) -> Generator[Load, None, None]:
        while not stop.wait(0.04):
            start = time.monotonic()
            for seconds, load in self._played():
                stop.wait(start + seconds - time.monotonic())
                yield load


class Folder:
    """With its subfolders. Of the pictures that are there at the start, only the newest counts."""

    is_recording = False

    def __init__(self, path: Path) -> None:
        self._path = path
        # For each folder: when its last picture arrived, and those that arrived at that time.
        self._seen: dict[str, tuple[int, set[str]]] = {}
        self._unread: list[tuple[int, str]] | None = None
        self._changed: set[str] = set()  # at the last look

    def frames(self, fps: float, stop: threading.Event) -> Generator[Frame, None, None]:
        next_look = 0.0
        for _ in ticks(fps, stop):
            paths: dict[str, Load] = {}
            if (start := time.monotonic()) >= next_look:
                paths = self._arrivals()
                # A large folder takes long to list, and gets a fifth of the time at most.
                next_look = start + max(0.1, 5 * (time.monotonic() - start))
            for number, (path, load) in enumerate(paths.items(), 1):
                if not stop.is_set():
                    yield Frame(time.monotonic(), load, path, number < len(paths))
            if not paths:
                yield Frame(time.monotonic(), None)

    def _arrivals(self) -> dict[str, Load]:
        """Oldest first. A picture is whole when it has not changed between two looks.

        One that changes at every look, as a camera's `latest.jpg` does, is whole if it decodes.
        """
        unread = sorted(self._listed())
        if self._unread is None and not unread:
            warn(f"{self._path} has no pictures yet.")
        before = set(unread[:-1] if self._unread is None else self._unread)
        changed_before, self._changed = self._changed, {path for _, path in unread}
        whole: dict[str, Load] = {}
        for arrival, path in unread:
            if (arrival, path) in before:
                whole[path] = partial(_read, path)
            elif path in changed_before and (content := _read_if_whole(path)):
                whole[path] = partial(bytes, content)
            else:
                break
            folder = os.path.dirname(path)  # noqa: PTH120
            if folder not in self._seen or self._seen[folder][0] != arrival:
                self._seen[folder] = arrival, set()
            self._seen[folder][1].add(path)
        is_first_look, self._unread = self._unread is None, unread[len(whole) :]
        return {} if is_first_look else whole

    def _listed(self) -> Iterator[tuple[int, str]]:
        if not (self._path.is_dir() and os.access(self._path, os.R_OK | os.X_OK)):
            raise Lost("The folder is gone, or cannot be read.")
        folders = set()
        for folder, subfolders, names in os.walk(self._path.absolute()):
            subfolders[:] = [name for name in subfolders if not name.startswith((".", "@"))]
            folders.add(folder)
            last, paths = self._seen.get(folder, (-1, set()))
            for name in names:
                if is_image_name(name) and not name.startswith("."):
                    with suppress(OSError):
                        path = os.path.join(folder, name)  # noqa: PTH118
                        arrival = _arrival(os.stat(path))  # noqa: PTH116
                        if arrival > last or (arrival == last and path not in paths):
                            yield arrival, path
        self._seen = {folder: each for folder, each in self._seen.items() if folder in folders}


def _arrival(status: os.stat_result) -> int:
    """Not by the time of its content, which a copy keeps and a camera's clock may set."""
    if os.name == "nt":  # where st_ctime is when it was created
        return max(status.st_ctime_ns, status.st_mtime_ns)
    return status.st_ctime_ns


def _read_if_whole(path: str) -> bytes | None:
    before = stamp(path)
    with suppress(BadImage):
        content = _read(path)
        if stamp(path) == before:
            decode(content, 64)
            return content
    return None


def _read(path: str) -> bytes:
    try:
        check_bytes(Path(path).stat().st_size)
        return Path(path).read_bytes()
    except OSError as error:
        raise BadImage(error.strerror) from error
