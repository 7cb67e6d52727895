"""Video files through PyAV. A frame is known by its time, in hundredths of a second."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from itertools import dropwhile, islice
from typing import Any

import numpy as np
from PIL import Image

from everlearn.core.errors import OutOfMemory
from everlearn.data.images import BadImage, formats, is_image_name
from everlearn.data.images.colour import frame_to_srgb
from everlearn.data.images.limits import check_bytes, check_size, out_of_memory
from everlearn.data.images.orientation import upright
from everlearn.data.readers.files import DiskFile, File

# These are videos even if they are damaged, or PyAV is missing. Of other files, PyAV decides.
SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".asf", ".3gp"),
    *(".mts", ".m2ts", ".ts", ".flv", ".dav", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg"),
)
# Not worth asking about: notes, raw photos, and cameras' small or unfinished copies of videos.
_NEVER = (
    *(".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".xmp", ".yaml", ".parquet"),
    *(".npy", ".pdf", ".zip", ".tar", ".gz", ".cr3", ".lrv", ".lrf", ".part", ".crdownload"),
)
INSTALL = "Reading video needs one more package: pip install 'everlearn[video]'"
MAX_PIXELS = 40_000_000
MAX_HOURS = 24

# Formats that would make FFmpeg open other files and addresses, and those of text and pictures.
_PLAYLISTS = {"concat", "hls", "dash", "webm_dash_manifest", "imf", "sdp", "rtp", "vobsub", "mlv"}
_NOT_VIDEO = {"tty", "bin", "xbin", "adf", "idf", "image2", "image2pipe", "gif", "apng", "ico"}
# By the signs of a display matrix's a, b, c and d.
_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


def is_media_name(name: str) -> bool:
    return is_image_name(name) or name.lower().endswith(SUFFIXES)


def is_available() -> bool:
    return find_spec("av") is not None


def is_video(file: File) -> bool:
    name = file.name.lower()
    if name.endswith(SUFFIXES):
        return True
    if is_image_name(name) or name.endswith(_NEVER) or not is_available():
        return False
    try:
        check_bytes(0 if isinstance(file, DiskFile) else file.size)
        with file.open() as content:
            if formats.is_image(content.read(64)) and not name.endswith(".mjpg"):
                return False
        with _opened(file) as (container, stream):  # a song's cover has one frame
            return len(list(islice(_packets(container, stream), 2))) == 2
    except OutOfMemory:
        raise
    except Exception:  # each archive's decompressor has its own kind of error
        return False


def index(file: File) -> tuple[list[int], list[int], bool]:
    """The times of all frames and of those to seek to, and whether the file is cut short.

    It reads the file once and decodes nothing.
    """
    times, keys, count = set(), set(), 0
    with _opened(file) as (container, stream):
        is_bare = _is_bare(container)
        for count, packet in enumerate(_packets(container, stream), 1):
            stamp = _counted(stream, count - 1) if is_bare else _stamp(container, packet)
            if stamp is None or packet.is_discard or packet.is_corrupt:
                continue
            if (time := _time(stream, stamp)) > MAX_HOURS * 360_000:
                raise BadImage(f"it is over the limit of {MAX_HOURS} hours")
            times.add(time)
            if packet.is_keyframe and not is_bare:
                keys.add(time)
        # AVI counts the frames that a camera dropped.
        is_short = count < stream.frames and container.format.name != "avi"
    return sorted(times), sorted(keys), is_short


def play(file: File, start: int) -> Iterator[tuple[int, Callable[[], Image.Image]]]:
    """The frames from the time `start`, or from a little before it."""
    for lead in (1, 500, start):  # not every container seeks exactly
        with _opened(file) as (container, stream):
            if seeking := start > lead and not _is_bare(container):
                offset = int((start - lead) / 100 / stream.time_base)
                try:
                    container.seek(offset + (stream.start_time or 0), stream=stream)
                except OSError:
                    continue
            last = None
            for stamp, frame in _decoded(container, stream):
                if seeking and last is None and _time(stream, stamp) > start:
                    break
                last = _time(stream, stamp)
                yield last, partial(as_shown, frame)
            if last is not None:
                return


def as_shown(frame: Any) -> Image.Image:
    """A decoded PyAV frame as a player shows it: in sRGB, turned and mirrored."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    image = frame_to_srgb(frame)
    if matrix is None:
        return image
    a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32)[:5]).tolist()
    if orientation := _ORIENTATIONS.get((a, b, c, d)):
        return upright(image, orientation)
    return image.rotate(frame.rotation, expand=True)


@cache
def _guard() -> dict[str, str]:
    import av

    readable = (av.ContainerFormat(name) for name in av.formats_available - _PLAYLISTS - _NOT_VIDEO)
    names = [each.name for each in readable if each.is_input and not each.no_file]
    names = [name for name in names if not name.endswith("_pipe") or name == "jpeg_pipe"]
    return {"format_whitelist": ",".join(names), "protocol_whitelist": "none"}


@contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Any]]:
    import av

    if not isinstance(file, DiskFile):  # a member of an archive is held in memory
        check_bytes(file.size)
    try:
        with (
            file.open() as content,
            av.open(
                content, "r", container_options=_guard(), metadata_errors="replace"
            ) as container,
        ):
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise BadImage("it has no video track that can be decoded")
            check_size(stream.width, stream.height, MAX_PIXELS)  # type: ignore[attr-defined]
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            yield container, stream
    except MemoryError as error:
        raise out_of_memory(file.name) from error
    except av.FFmpegError as error:
        raise BadImage(f"the video is damaged or of an unknown kind ({error.strerror})") from error


def _is_bare(container: Any) -> bool:
    """Whether it is a camera's raw stream, whose frames have a rate but no times."""
    from av.format import Flags

    return bool(container.format.flags & Flags.no_timestamps.value)


def _packets(container: Any, stream: Any) -> Iterator[Any]:
    """A recorder may start a file between two key frames, where nothing can be decoded."""
    packets = (packet for packet in container.demux(stream) if packet.size)
    return dropwhile(lambda each: not each.is_keyframe, packets) if _is_bare(container) else packets


def _counted(stream: Any, number: int) -> int:
    seconds = number / (stream.guessed_rate or 25)
    return round(seconds / stream.time_base) + (stream.start_time or 0)


def _stamp(container: Any, packet: Any) -> int | None:
    return packet.dts if packet.pts is None or container.format.name == "avi" else packet.pts


def _decoded(container: Any, stream: Any) -> Iterator[tuple[int, Any]]:
    """AVI and bare streams store no times for showing, so frames take their packets' in turn."""
    is_bare = _is_bare(container)
    in_turn = is_bare or container.format.name == "avi"
    waiting: deque[int | None] = deque(maxlen=64)

    def frames() -> Iterator[Any]:
        for number, packet in enumerate(_packets(container, stream)):
            waiting.append(_counted(stream, number) if is_bare else _stamp(container, packet))
            yield from packet.decode()
        yield from stream.decode(None)

    for frame in frames():
        stamp = waiting.popleft() if in_turn and waiting else _stamp(container, frame)
        if stamp is not None:
            yield stamp, frame


def _time(stream: Any, stamp: int) -> int:
    return max(0, round((stamp - (stream.start_time or 0)) * stream.time_base * 100))
