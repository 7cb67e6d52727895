"""From what a user calls a camera to its frames."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from everlearn.core.errors import InputError
from everlearn.core.extras import require_extra
from everlearn.core.folders import user_path
from everlearn.data.images import is_image_name
from everlearn.live.addresses import Address, may_hold_secret, whole_from_environment
from everlearn.live.regions import checked_name
from everlearn.live.sources.base import Source
from everlearn.live.sources.files import Folder, Recording, Replay
from everlearn.live.sources.streams import Stream
from everlearn.live.sources.web import WebCamera

_SCHEMES = ("rtsp", "rtsps", "http", "https")
_KINDS = "Give an rtsp:// or http:// address, a camera's number, a video file or a folder."


@dataclass(frozen=True)
class NamedSource:
    name: str
    shown: str
    """Where it is, without any secret."""
    source: Source


def open_source(text: str, replay: bool = False) -> NamedSource:
    """`text` is `[NAME=]SOURCE`. With `replay`, a video file stands in for a camera."""
    named = re.fullmatch(r"([^=:/\\?@]*)=(.*)", text, re.DOTALL)
    if not named or _exists(text):
        return _open(text, replay)
    found = _open(named[2], replay)
    return NamedSource(checked_name(named[1], "camera"), found.shown, found.source)


def _open(text: str, replay: bool) -> NamedSource:
    if not text.strip():
        raise InputError(f"The camera's source is empty. {_KINDS}")
    whole = whole_from_environment(text)
    if "://" in whole:
        address = Address.parse(text, "a camera", _SCHEMES)
        if address.parts.scheme.startswith("http"):
            return NamedSource(_name_of(address), str(address), WebCamera(address))
        require_extra("video", "Reading RTSP")
        return NamedSource(_name_of(address), str(address), Stream.rtsp(address))

    path = user_path(whole)
    if _exists(whole) and path.is_dir():
        return NamedSource(_plain(path.absolute().name), whole, Folder(path))
    if whole.isdecimal() or whole.startswith(("/dev/video", "/dev/v4l/", "device:")):
        require_extra("video", "Reading a camera of this machine")
        device = whole.removeprefix("device:")
        name = f"video{device}" if device.isdecimal() else _plain(Path(device).name)
        return NamedSource(name, f"device {device}", Stream.device(device))
    if not _exists(whole):
        if may_hold_secret(whole):
            raise InputError(f"The camera's source is no address, file or folder. {_KINDS}")
        raise InputError(f"There is no file or folder at {whole}. {_KINDS}")
    if is_image_name(path.name):
        raise InputError(f"{whole} is one picture. Watch its folder, or use predict.")
    require_extra("video", "Reading video")
    return NamedSource(_plain(path.stem), whole, Replay(path) if replay else Recording(path))


def _exists(text: str) -> bool:
    try:
        return user_path(text).exists()
    except OSError:
        return False


def _name_of(address: Address) -> str:
    """A recorder has many cameras on one host. A new password keeps the name."""
    parts = address.parts
    channel = re.sub(r"(?i)(pass|pwd|token|key|auth)\w*=[^&]*", "", f"{parts.path}?{parts.query}")
    checksum = zlib.crc32(ascii((parts.port, channel)).encode())
    return f"{_plain(parts.hostname or '')}-{checksum % 2**16:04x}"


def _plain(text: str) -> str:
    return re.sub(r"[^\w .-]+", "-", text).strip("_ .-")[:56].strip() or "camera"
