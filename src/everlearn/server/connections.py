"""Connections that do nothing are closed: after a while, or at once when their room is needed.

Uvicorn times only the pause after an answer, and any byte stops that timer.
"""

import asyncio
import sys
import time
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from everlearn.server import limits

_FILES_FOR_EACH = 4  # a socket, a spooled body, and room to accept a burst of new ones


def connection_limit() -> int:
    """Raises this process's limit on open files, where that is allowed and needed."""
    if sys.platform == "win32":
        return limits.CONNECTIONS
    import resource

    wanted = _FILES_FOR_EACH * limits.CONNECTIONS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
        return soft // _FILES_FOR_EACH
    return limits.CONNECTIONS


class Connection(H11Protocol):
    def __init__(self, limit: int, **options: Any) -> None:
        super().__init__(**options)
        self._limit = limit
        self._since = time.monotonic()
        self._is_not_reading = False

    @property
    def is_idle(self) -> bool:
        """Waiting for a request's headers, or for the client to take its answer."""
        return self.cycle is None or self.cycle.response_complete or self._is_not_reading

    @property
    def is_uploading(self) -> bool:
        return not self.is_idle and self.cycle.more_body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(limits.IDLE_CONNECTION_SECONDS, self._check)
        if len(self.connections) > self._limit:
            self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._since = time.monotonic()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._is_not_reading, self._since = True, time.monotonic()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._is_not_reading, self._since = False, time.monotonic()
        super().resume_writing()

    def shutdown(self) -> None:
        if self.is_uploading:
            self.transport.abort()
        else:
            super().shutdown()

    def _check(self) -> None:
        idle_for = time.monotonic() - self._since if self.is_idle else 0
        if idle_for >= limits.IDLE_CONNECTION_SECONDS:
            self.transport.abort()
        else:
            left = limits.IDLE_CONNECTION_SECONDS - idle_for
            self._timer = self.loop.call_later(left, self._check)

    def _make_room(self) -> None:
        """The client that has kept the server waiting longest goes. Uploads get a head start."""
        waiting = [
            each
            for each in self.connections
            if isinstance(each, Connection) and (each.is_idle or each.is_uploading)
        ]
        now = time.monotonic()
        slowest = max(waiting, key=lambda each: (now - each._since) / (1 if each.is_idle else 100))
        self.connections.discard(slowest)
        slowest.transport.abort()
