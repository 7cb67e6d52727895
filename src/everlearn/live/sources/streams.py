"""RTSP cameras, and those on this machine, through PyAV."""

import sys
import threading
import time
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

from everlearn.data.frames.video import MAX_PIXELS
from everlearn.data.images.colour import frame_to_srgb
from everlearn.live.addresses import Address
from everlearn.live.sources.base import SILENT_SECONDS, Frame, Load, Lost, Refused, latest_frames

_MOST_BEHIND = 1.0  # seconds
_RTSP = {
    "rtsp_transport": "tcp",  # UDP loses packets, which smears the picture
    "allowed_media_types": "video",
    "analyzeduration": "200000",
    "fpsprobesize": "0",
    "protocol_whitelist": "tcp,tls,rtp",
}


class Stream:
    is_recording = False

    def __init__(self, target: str, demuxer: str, options: dict[str, str]) -> None:
        self._target, self._demuxer, self._options = target, demuxer, options

    @classmethod
    def rtsp(cls, address: Address) -> "Stream":
        return cls(address.url(with_login=True), "rtsp", _RTSP)

    @classmethod
    def device(cls, name: str) -> "Stream":
        if sys.platform == "darwin":
            return cls(name, "avfoundation", {"framerate": "30"})
        if sys.platform == "win32":
            return cls(f"video={name}", "dshow", {})
        return cls(f"/dev/video{name}" if name.isdecimal() else name, "v4l2", {})

    def frames(self, fps: float, stop: threading.Event) -> Generator[Frame, None, None]:
        return latest_frames(self._arriving(), fps, stop)

    def _arriving(self) -> Generator[Load, None, None]:
        import av

        try:
            with av.open(
                self._target,
                format=self._demuxer,
                container_options=self._options,
                metadata_errors="replace",
                timeout=SILENT_SECONDS,
            ) as container:
                stream = container.streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise Lost("It has no video that can be decoded.")
                stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
                for frame in keeping_up(container.demux(stream)):
                    yield partial(frame_to_srgb, frame)
        # Without their causes, which hold the whole address.
        except (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError):
            raise Refused from None
        except av.error.ExitError:
            raise Lost("It does not answer.") from None
        except (av.error.HTTPNotFoundError, av.error.HTTPBadRequestError):
            raise Lost("It has no such stream. Check the path in its address.") from None
        except av.error.InvalidDataError:
            raise Lost("What it sends is no video stream. Check its address.") from None
        except av.FFmpegError as error:
            raise Lost(f"{error.strerror}.") from None


def keeping_up(packets: Iterator[Any]) -> Iterator[Any]:
    """Decode them. A machine that falls behind the camera skips to the next key frame."""
    import av

    behind, last, skipping = 0.0, None, True
    for packet in packets:
        if packet.dts is not None:
            sent = float(packet.dts * packet.time_base)
            behind = max(0.0, behind - max(0.0, sent - (sent if last is None else last)))
            last = sent
        if packet.is_keyframe:
            skipping = False
        elif behind > _MOST_BEHIND:
            skipping = True
        if skipping:
            continue
        start = time.monotonic()
        try:
            frames = packet.decode()
        except av.error.InvalidDataError:
            continue
        behind += time.monotonic() - start
        yield from (frame for frame in frames if not frame.is_corrupt)
