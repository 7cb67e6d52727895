"""A change that is sent again with the same `Idempotency-Key` gets the first one's answer."""

import asyncio
import copy

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everlearn.server.errors import error_response

_REMEMBERED = 200
_KEY_LENGTH = 100
_NO_CHANGES = ("/predict", "/explain", "/hf", "/sign-in", "/sign-out")


class Once:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._running: dict[tuple, asyncio.Event] = {}
        self._answers: dict[tuple, list[Message]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_change = scope.get("method") in ("POST", "PUT") and scope["path"] not in _NO_CHANGES
        given = Headers(scope=scope).get("idempotency-key") if is_change else None
        if not given:
            return await self.app(scope, receive, send)
        if len(given) > _KEY_LENGTH:
            error = HTTPException(422, f"An Idempotency-Key has up to {_KEY_LENGTH} characters.")
            return await error_response(error)(scope, receive, send)

        key = given, scope["method"], scope["path"], scope["query_string"]
        while key in self._running:
            await self._running[key].wait()
        answer = self._answers.get(key) or await self._first(key, scope, receive)
        for message in copy.deepcopy(answer):  # headers are added on the way out
            await send(message)
        return None

    async def _first(self, key: tuple, scope: Scope, receive: Receive) -> list[Message]:
        answer: list[Message] = []

        async def record(message: Message) -> None:
            answer.append(message)

        self._running[key] = asyncio.Event()
        try:
            await self.app(scope, receive, record)
            if answer[0]["status"] < 400:  # a failure changed nothing, and may be tried again
                self._answers[key] = answer
            if len(self._answers) > _REMEMBERED:
                del self._answers[next(iter(self._answers))]
        finally:
            self._running.pop(key).set()
        return answer
