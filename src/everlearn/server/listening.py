"""The socket and the HTTP server on it."""

import socket
import threading
from functools import partial

import uvicorn

from everlearn.core.errors import InputError
from everlearn.server import limits
from everlearn.server.app import create_app
from everlearn.server.connections import Connection, connection_limit
from everlearn.server.guard import is_loopback
from everlearn.server.service import Service


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Call it before loading the model, so that a refused or busy address creates no file."""
    if not token and not is_loopback(host):
        raise InputError(
            f"Anyone who can reach {host or 'this machine'} could read and change the model. "
            "Set EVERLEARN_TOKEN to a long secret, or leave out --host."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise InputError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another --host or --port."
        ) from error
    # Connections inherit this. Without it each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def http_server(service: Service) -> uvicorn.Server:
    limit = connection_limit()
    config = uvicorn.Config(
        create_app(service),
        http=partial(Connection, limit),  # type: ignore[arg-type]
        backlog=limit // 2,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=limits.IDLE_CONNECTION_SECONDS,
        timeout_graceful_shutdown=limits.STOPPING_SECONDS,
    )
    return _Server(config, service.stopping)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stopping: threading.Event) -> None:
        super().__init__(config)
        self._stopping = stopping

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._stopping.set()
        await super().shutdown(sockets)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """To asyncio, `backlog` is also how many to accept at once. More than that may wait."""
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(limits.CONNECTIONS)
