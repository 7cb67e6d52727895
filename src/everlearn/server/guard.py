"""What every request must pass before a route sees it: host, origin, token and size."""

import asyncio
import hmac
import ipaddress
import re
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everlearn.server import limits
from everlearn.server.errors import error_response
from everlearn.server.sign_in import has_session, sign_in_page
from everlearn.server.uploads import is_archive

_OPEN_PATHS = ("/health", "/sign-in")
_IMAGE_PATHS = ("/predict", "/explain", "/learn", "/hf")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    """By its spelling alone: whoever owns another name can point it anywhere."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        limit = _body_limit(request)
        answer = self._refusal(request, limit) or self.app
        return await answer(scope, _bounded(receive, limit), send_with_headers)

    def _refusal(self, request: Request, limit: int) -> Response | None:
        host = request.headers.get("host", "")
        # A site that points its own name at loopback has neither the token nor its cookie.
        if not self.token and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            message = f"The host {host!r} is not loopback. To serve it, set EVERLEARN_TOKEN."
            return error_response(403, message)
        if _from_another_site(request, host):
            return error_response(403, "Requests from other websites are refused.")
        if request.scope["path"] not in _OPEN_PATHS and not self._is_signed_in(request):
            if _is_page(request):
                return sign_in_page()
            message = "Send the server's token as 'Authorization: Bearer TOKEN'."
            return error_response(401, message, {"WWW-Authenticate": "Bearer"})
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > limit:
            return error_response(413, _too_large(limit))
        return None

    def _is_signed_in(self, request: Request) -> bool:
        if not self.token:
            return True
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode())
        return (matches and scheme.lower() == "bearer") or has_session(request, self.token)


def _is_page(request: Request) -> bool:
    return (request.method, request.scope["path"]) == ("GET", "/")


def _from_another_site(request: Request, host: str) -> bool:
    if (origin := request.headers.get("origin")) is not None:
        return origin.partition("://")[2].lower() != host.lower()
    # Browsers send no Origin for images and links. A link may lead to the page, and nowhere else.
    site = request.headers.get("sec-fetch-site", "none")
    return site not in ("none", "same-origin") and not _is_page(request)


def _body_limit(request: Request) -> int:
    path = request.scope["path"]
    if path == "/learn" and is_archive(request):
        return limits.ARCHIVE_BYTES
    return limits.IMAGE_BYTES if path in _IMAGE_PATHS else limits.JSON_BYTES


def _too_large(limit: int) -> str:
    return f"The request is over the limit of {limit // limits.MIB:,} MiB."


def _bounded(receive: Receive, limit: int) -> Receive:
    """A body need not state its length, and one that stalls would hold its place in a queue."""
    received, complete = 0, False

    async def receive_within_limit() -> Message:
        nonlocal received, complete
        try:
            async with asyncio.timeout(None if complete else limits.SILENT_SECONDS):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, "The rest of the request did not arrive.") from None
        received += len(message.get("body", b""))
        complete = not message.get("more_body")
        if received > limit:
            raise HTTPException(413, _too_large(limit))
        return message

    return receive_within_limit
