"""Choose the frames of a file, and read them in about the order of playing."""

import hashlib
import math
import re
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

from everlearn.core.errors import InputError
from everlearn.data.frames import video
from everlearn.data.images import BadImage, formats, tiff
from everlearn.data.images.limits import check_bytes, check_size, load, out_of_memory
from everlearn.data.items import FileItem, Item, MemoryItem
from everlearn.data.readers.files import File

DEFAULT_FPS = 2.0
EVERY_FRAME = math.inf
MAX_FRAMES = 100_000
FRAME_NAME = re.compile(r"(.+)#(?:t=(\d{1,6}(?:\.\d+)?)|page=(\d{1,6}))", re.DOTALL)

_ANIMATIONS = (".gif", ".webp", ".png", ".avif")
_OPEN_CLIPS = 4
_SEEK_BEYOND = 300  # hundredths of a second
_KEPT_FRAMES = 8  # for threads that ask a little out of order

_Frames = Iterator[tuple[int, Callable[[], Any]]]


@dataclass(frozen=True, eq=False)
class Clip:
    """A position in it is a page's index, or a time in hundredths of a second."""

    file: File
    kind: Literal["video", "animation", "pages"]
    chosen: list[int]
    key_frames: list[int] = field(default_factory=list)

    @cached_property
    def digest(self) -> bytes:
        with self.file.open() as stream:
            return hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]

    def frame(self, position: int) -> Any:
        with _players_lock:
            player = _players[self] = _players.pop(self, _Player())
            for oldest in list(_players)[:-_OPEN_CLIPS]:
                del _players[oldest]
        with player.lock:
            return player.read(self, position)


class _Player:
    """An open decoder. It plays on from where it is, unless seeking is quicker."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.frames: _Frames | None = None
        self.position = -1
        self.kept: dict[int, Any] = {}

    def read(self, clip: Clip, position: int) -> Any:
        if position in self.kept:
            return self.kept.pop(position)
        at = bisect_left(clip.chosen, position)
        just_before = clip.chosen[max(0, at - _KEPT_FRAMES) : at]
        ahead = [each for each in just_before if each > self.position]
        keys_passed = bisect_right(clip.key_frames, position) - bisect_right(
            clip.key_frames, self.position
        )
        is_far = position - self.position > _SEEK_BEYOND
        frames, self.frames = self.frames, None  # after an error, start afresh
        if frames is None or position <= self.position or (keys_passed > 1 and is_far):
            frames, self.position = _PLAY[clip.kind](clip.file, position), -1
        for time, picture in frames:
            if time >= position:
                self.frames, self.position = frames, time
                return picture()
            if time in ahead and time not in self.kept:
                self.kept[time] = picture()
                if len(self.kept) > _KEPT_FRAMES:
                    del self.kept[next(iter(self.kept))]
        raise BadImage("the file ends before this frame")


_players: WeakKeyDictionary[Clip, _Player] = WeakKeyDictionary()
_players_lock = threading.Lock()


@dataclass(frozen=True, slots=True, eq=False)
class FrameItem(Item):
    clip: Clip
    position: int

    def content(self) -> Any:
        return self.clip.frame(self.position)

    def digest(self) -> bytes:
        """The first picture of an image file has the file's digest, as when it is read alone."""
        with self._named_errors():
            if self.position == 0 and self.clip.kind != "video":
                return self.clip.digest
            return hashlib.sha256(self.clip.digest + b"%d" % self.position).digest()


def expand_frames(items: Iterable[Item], fps: float | None, warnings: list[str]) -> list[Item]:
    """Replace each video and multi-page TIFF by its frames. With `fps`, animations too."""
    if fps is not None and not fps > 0:
        raise InputError(f"fps must be above 0, not {fps}.")
    expanded: list[Item] = []
    for item in items:
        try:
            clip = _clip(item.file, fps, warnings) if isinstance(item, FileItem) else None
        except BadImage as error:  # to be skipped and named like a damaged image
            expanded.append(MemoryItem(item.name, item.label, error, domain=item.domain))
        else:
            expanded += [_frame(clip, at, item) for at in clip.chosen] if clip else [item]
    return expanded


def named_frame(
    text: str, find: Callable[[str], File | None], clips: dict[File, Clip]
) -> Item | None:
    """The frame that a name such as `clip.mp4#t=1.50` stands for. `clips` collects those met."""
    match = FRAME_NAME.fullmatch(text)
    if not match or not (file := find(match[1])):
        return None
    if file not in clips:
        kind: Any = "pages" if match[3] else "video" if video.is_video(file) else "animation"
        try:
            clip = _clip(file, DEFAULT_FPS, []) if kind == "video" else None
        except BadImage:
            clip = None
        clips[file] = Clip(file, kind, [], clip.key_frames if clip else [])
    position = max(0, int(match[3]) - 1) if match[3] else round(float(match[2]) * 100)
    clips[file].chosen.insert(bisect_left(clips[file].chosen, position), position)
    return _frame(clips[file], position, Item(text, ""))


def _frame(clip: Clip, position: int, like: Item) -> FrameItem:
    place = f"page={position + 1}" if clip.kind == "pages" else f"t={position / 100:.2f}"
    return FrameItem(f"{clip.file.name}#{place}", like.label, clip, position, domain=like.domain)


def _clip(file: File, fps: float | None, warnings: list[str]) -> Clip | None:
    """None for a single picture."""
    name = file.name.lower()
    if video.is_video(file):
        if not video.is_available():
            raise InputError(f"{file.name} is a video. {video.INSTALL}")
        try:
            times, key_frames, is_short = video.index(file)
        except OSError as error:
            raise BadImage(error.strerror or str(error)) from error
        if not times:
            raise BadImage("the video has no frames")
        if is_short:
            warnings.append(f"{file.name} is cut short after {times[-1] / 100:.2f} seconds.")
        return Clip(file, "video", _at_rate(file, times, fps or DEFAULT_FPS), key_frames)
    try:
        if name.endswith((".tif", ".tiff")):
            check_bytes(file.size)
            with file.open() as stream:
                if len(pages := tiff.Tiff(stream)) == 1:
                    return None
            warnings += [f"{file.name} {note}." for note in pages.notes]
            return Clip(file, "pages", list(range(len(pages))))
        times = (
            [time for time, _ in _animation(file, 0)] if fps and name.endswith(_ANIMATIONS) else []
        )
    except BadImage:
        raise
    except MemoryError as error:
        raise out_of_memory(file.name) from error
    except Exception:  # decoding it as one picture will name the fault
        return None
    return Clip(file, "animation", _at_rate(file, times, fps)) if fps and len(times) > 1 else None


def _at_rate(file: File, times: list[int], fps: float) -> list[int]:
    """The first frame of each 1/fps of a second."""
    if fps == EVERY_FRAME:
        return times
    firsts = {math.floor((time + 0.5) * min(fps, 100) / 100): time for time in reversed(times)}
    if len(firsts) > MAX_FRAMES:
        raise InputError(
            f"{file.name} gives {len(firsts):,} frames, over the limit of {MAX_FRAMES:,} for one "
            "file. Lower --fps."
        )
    return sorted(firsts.values())


def _pages(file: File, start: int) -> _Frames:
    check_bytes(file.size)
    with file.open() as stream:
        pages = tiff.Tiff(stream)
        for index in range(start, len(pages)):
            yield index, partial(pages.picture, index)


def _animation(file: File, start: int) -> _Frames:
    """Always from the first frame, because each is drawn over the one before."""
    check_bytes(file.size)
    with file.open() as stream:
        image, milliseconds = formats.open_unread(stream), 0.0
        count = getattr(image, "n_frames", 1)
        if count > tiff.MAX_PAGES:
            raise BadImage(f"it is over the limit of {tiff.MAX_PAGES:,} frames")
        for index in range(count if count > 1 else 0):
            image.seek(index)
            check_size(image.width, image.height, video.MAX_PIXELS)
            load(image)
            yield round(milliseconds / 10), image.copy
            milliseconds += max(10, image.info.get("duration") or 100)  # as browsers play a 0


_PLAY: dict[str, Callable[[File, int], _Frames]] = {
    "video": video.play,
    "animation": _animation,
    "pages": _pages,
}
