"""Video files through PyAV. A frame is known by its time, in hundredths of a second."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from PIL import Image

from everlearn.data.images import BadImage, is_image_name
from everlearn.data.images.limits import check_bytes, check_size
from everlearn.data.readers.files import DiskFile, File

SUFFIXES = (
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".avi",
    ".mpg",
    ".mpeg",
    ".mts",
    ".wmv",
    ".3gp",
)
INSTALL = "Reading video needs one more package: pip install 'everlearn[video]'"
MAX_PIXELS = 40_000_000
MAX_HOURS = 24
# Without playlists, which would make FFmpeg open other files and addresses.
_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf", "protocol_whitelist": "none"}


def is_video_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_media_name(name: str) -> bool:
    return is_image_name(name) or is_video_name(name)


def is_available() -> bool:
    return find_spec("av") is not None


def index(file: File) -> tuple[list[int], list[int], bool]:
    """The times of all frames and of the key frames, and whether the file is cut short.

    It reads the file once and decodes nothing.
    """
    times, keys, packets = set(), set(), 0
    with _opened(file) as (container, stream):
        for packet in container.demux(stream):
            stamp = _stamp(container, packet)
            packets += bool(packet.size)
            if not packet.size or stamp is None or packet.is_discard or packet.is_corrupt:
                continue
            if (time := _time(stream, stamp)) > MAX_HOURS * 360_000:
                raise BadImage(f"it is over the limit of {MAX_HOURS} hours")
            times.add(time)
            if packet.is_keyframe:
                keys.add(time)
        # AVI counts the frames that a camera dropped.
        is_short = packets < stream.frames and container.format.name != "avi"
    return sorted(times), sorted(keys), is_short


def play(file: File, start: int) -> Iterator[tuple[int, Callable[[], Image.Image]]]:
    """The frames from the time `start`, or from a little before it."""
    for lead in (1, 500, start):  # not every container seeks exactly
        with _opened(file) as (container, stream):
            if seeking := start > lead:
                offset = int((start - lead) / 100 / stream.time_base)
                container.seek(offset + (stream.start_time or 0), stream=stream)
            last = None
            for stamp, frame in _decoded(container, stream):
                if seeking and last is None and _time(stream, stamp) > start:
                    break
                last = _time(stream, stamp)
                yield last, partial(_upright, frame)
            if last is not None:
                return


@contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Any]]:
    import av

    if not isinstance(file, DiskFile):  # a member of an archive is held in memory
        check_bytes(file.size)
    try:
        with (
            file.open() as content,
            av.open(
                content, "r", container_options=_OPTIONS, metadata_errors="replace"
            ) as container,
        ):
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise BadImage("it has no video track that can be decoded")
            check_size(stream.width, stream.height, MAX_PIXELS)  # type: ignore[attr-defined]
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            yield container, stream
    except av.FFmpegError as error:
        raise BadImage(f"the video is damaged or of an unknown kind ({error.strerror})") from error


def _stamp(container: Any, packet: Any) -> int | None:
    return packet.dts if packet.pts is None or container.format.name == "avi" else packet.pts


def _decoded(container: Any, stream: Any) -> Iterator[tuple[int, Any]]:
    """AVI stores no times for showing, so its frames take those of its packets in turn."""
    waiting: deque[int | None] = deque(maxlen=64)
    for packet in container.demux(stream):
        if packet.size:
            waiting.append(_stamp(container, packet))
        for frame in packet.decode():
            in_turn = container.format.name == "avi" and waiting
            if (stamp := waiting.popleft() if in_turn else _stamp(container, frame)) is not None:
                yield stamp, frame


def _time(stream: Any, stamp: int) -> int:
    return max(0, round((stamp - (stream.start_time or 0)) * stream.time_base * 100))


def _upright(frame: Any) -> Image.Image:
    image = frame.to_image()
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
