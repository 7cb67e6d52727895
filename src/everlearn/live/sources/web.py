"""Cameras with an HTTP address, which answers with one picture or with MJPEG."""

import threading
import time
import urllib.error
import urllib.request
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPException, HTTPResponse
from typing import Any

from everlearn.core.extras import require_extra
from everlearn.live.addresses import Address
from everlearn.live.sources.base import (
    SILENT_SECONDS,
    Frame,
    Load,
    Lost,
    Refused,
    latest_frames,
    ticks,
)

_LARGEST_PICTURE = 64 * 2**20


class WebCamera:
    is_recording = False

    def __init__(self, address: Address) -> None:
        self._address = address

    def frames(self, fps: float, stop: threading.Event) -> Generator[Frame, None, None]:
        for _ in ticks(fps, stop):
            with _as_lost():
                response = self._open()
            if response.headers.get_content_maintype() == "multipart":
                yield from latest_frames(_mjpeg(response), fps, stop)
            else:
                with _as_lost(), response:
                    content = _snapshot(response)
                yield Frame(time.monotonic(), partial(bytes, content))

    def _open(self) -> HTTPResponse:
        address, passwords = self._address, urllib.request.HTTPPasswordMgrWithDefaultRealm()
        if address.user:
            passwords.add_password(None, f"{address}/", address.user, address.password)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),  # a proxy would be told the password
            urllib.request.HTTPBasicAuthHandler(passwords),
            _DigestOnce(passwords),
        )
        return opener.open(address.url(), timeout=SILENT_SECONDS)


class _DigestOnce(urllib.request.HTTPDigestAuthHandler):
    """urllib tries a wrong password six times, and cameras lock an account after about five."""

    def retry_http_digest_auth(self, req: urllib.request.Request, auth: str) -> Any:
        if req.has_header(self.auth_header):
            raise Refused
        return super().retry_http_digest_auth(req, auth)


def _snapshot(response: HTTPResponse) -> bytes:
    kind = response.headers.get_content_type()
    if kind == "text/html" or kind.startswith("video/"):
        raise Lost(f"It answers with {kind}. Give the address of a snapshot, or of MJPEG.")
    content = response.read(_LARGEST_PICTURE + 1)
    if len(content) > _LARGEST_PICTURE:
        raise Lost(f"Its picture is over the limit of {_LARGEST_PICTURE >> 20} MiB.")
    return content


def _mjpeg(response: HTTPResponse) -> Generator[Load, None, None]:
    """Each part is a JPEG file, and only those that are looked at get decoded."""
    with response:
        require_extra("video", "Reading MJPEG")
        import av

        options = {"protocol_whitelist": "none", "probesize": "32", "analyzeduration": "1"}
        try:
            with av.open(_Body(response), "r", "mpjpeg", container_options=options) as container:
                for packet in container.demux():
                    if packet.size:
                        yield partial(bytes, packet)
        except av.FFmpegError as error:
            raise Lost(f"{error.strerror}.") from None


class _Body:
    """It gives what has arrived without waiting for more, and ends where the connection fails."""

    def __init__(self, response: HTTPResponse) -> None:
        self._response = response

    def read(self, size: int) -> bytes:
        with suppress(OSError, HTTPException):
            return self._response.read1(size)
        return b""


@contextmanager
def _as_lost() -> Iterator[None]:
    try:
        yield
    except urllib.error.HTTPError as error:
        if error.code in (401, 403):
            raise Refused from None
        raise Lost(f"It answers with the status {error.code}.") from None
    except (OSError, HTTPException, ValueError) as error:
        raise Lost(failure(error)) from None


def failure(error: Exception) -> str:
    """Why a request failed, without the error's own text, which may hold the address."""
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    if isinstance(cause, TimeoutError):
        return "It does not answer."
    if isinstance(cause, OSError) and cause.strerror:
        return f"{cause.strerror}."
    return "Its answer cannot be understood."
