"""A body arrives whole before a route sees it, so a slow sender holds no place in any queue."""

import asyncio
from tempfile import SpooledTemporaryFile

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everlearn.server import limits
from everlearn.server.errors import error_response
from everlearn.server.uploads import is_archive

_IMAGE_PATHS = ("/predict", "/explain", "/learn", "/hf")
_IN_MEMORY = 128 * 1024


class Bodies:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.uploaded = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope)
        body = _Body(self, request, receive)
        try:
            if int(request.headers.get("content-length", 0)) > body.limit:
                return await error_response(body.too_large())(scope, receive, send)
            if body.limit == limits.ARCHIVE_BYTES:  # its route writes it straight to a file
                return await self.app(scope, body.receive, send)
            with SpooledTemporaryFile(_IN_MEMORY) as spool:
                try:
                    while not body.complete:
                        spool.write((await body.receive()).get("body", b""))
                    spool.seek(0)
                except (HTTPException, ClientDisconnect, OSError) as error:
                    return await error_response(error)(scope, receive, send)
                whole = [spool]

                async def replay() -> Message:
                    if whole:
                        return {"type": "http.request", "body": whole.pop().read()}
                    return await receive()

                return await self.app(scope, replay, send)
        finally:
            self.uploaded -= body.received


class _Body:
    """It need not state its length, so it is counted as it comes."""

    def __init__(self, bodies: Bodies, request: Request, receive: Receive) -> None:
        self._bodies, self._receive = bodies, receive
        self.received, self.complete = 0, False
        path = request.scope["path"]
        if path == "/learn" and is_archive(request):
            self.limit = limits.ARCHIVE_BYTES
        else:
            self.limit = limits.IMAGE_BYTES if path in _IMAGE_PATHS else limits.JSON_BYTES
        self._due, self._deadline = 0, 0.0

    def too_large(self) -> HTTPException:
        message = f"The request is over the limit of {self.limit // limits.MIB:,} MiB."
        return HTTPException(413, message)

    async def receive(self) -> Message:
        if self.complete:
            return await self._receive()
        if self.received >= self._due:
            self._due = self.received + limits.SLOWEST_BYTES
            self._deadline = asyncio.get_running_loop().time() + limits.SLOWEST_SECONDS
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._receive()
        except TimeoutError:
            reason = "The rest of the request did not arrive in time."
            raise HTTPException(408, reason, {"Connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        size = len(message.get("body", b""))
        self.received += size
        self._bodies.uploaded += size
        self.complete = not message.get("more_body")
        if self.received > self.limit:
            raise self.too_large()
        if self.received > _IN_MEMORY and self._bodies.uploaded > limits.UPLOADED_BYTES:
            reason = "Too much is being uploaded just now. Try again in a moment."
            raise HTTPException(429, reason, {"Retry-After": "5"})
        return message
