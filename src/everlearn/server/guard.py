"""What every request must pass before anything reads it: host, origin and token."""

import ipaddress
import re
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everlearn.server.errors import error_response
from everlearn.server.sign_in import Sessions, sign_in_page

_OPEN_PATHS = ("/health", "/sign-in")
_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")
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
    """`sessions` is None for a server without a token."""

    def __init__(self, app: ASGIApp, sessions: Sessions | None) -> None:
        self.app, self.sessions = app, sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._refusal(Request(scope)) or self.app
        return await answer(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        host, is_open = request.headers.get("host", ""), request.scope["path"] in _OPEN_PATHS
        if self.sessions is None:
            # A site that points its own name at loopback has neither the token nor its cookie.
            if not is_loopback(_without_port(host).strip("[]")):
                return _forbidden(f"The host {host!r} is not loopback. Set EVERLEARN_TOKEN.")
            if _is_proxied(request) and not is_open:
                return _forbidden("The request came through a proxy. Set EVERLEARN_TOKEN.")
        if _from_another_site(request, host.lower()):
            return _forbidden("Requests from other websites are refused.")
        if self.sessions is None or is_open or self.sessions.admits(request):
            return None
        if _is_page(request):
            return sign_in_page()
        message = "Send the server's token as 'Authorization: Bearer TOKEN'."
        return error_response(HTTPException(401, message, {"WWW-Authenticate": "Bearer"}))


def _forbidden(message: str) -> Response:
    return error_response(HTTPException(403, message))


def _without_port(host: str) -> str:
    return re.sub(r":\d+$", "", host)


def _is_page(request: Request) -> bool:
    return request.method == "GET" and request.scope["path"] in ("/", "/sign-in")


def _is_proxied(request: Request) -> bool:
    return any(name.startswith(_PROXY_HEADERS) for name in request.headers)


def _from_another_site(request: Request, host: str) -> bool:
    # Browsers say this themselves, but only over HTTPS and on loopback.
    site = request.headers.get("sec-fetch-site")
    if site == "same-origin":
        return False
    if site not in (None, "none"):
        return not _is_page(request)  # a link may lead to the page, and nowhere else
    if (origin := request.headers.get("origin")) is None:
        return False
    scheme, _, sender = origin.lower().partition("://")
    if scheme == "https" or _is_proxied(request):  # nginx's `$host` leaves the port out
        return host not in (sender, _without_port(sender))
    return host != sender
