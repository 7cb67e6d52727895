"""Every failure is answered with a status, its cause in words, and a code for programs."""

import json
import re
from collections.abc import Sequence

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from everlearn.classifier.errors import Damaged, ModelGone, NotLatest
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.log import warn
from everlearn.server.scratch import without_folder

_CODES = {
    400: "bad_input",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "not_found",
    408: "timeout",
    413: "too_large",
    422: "invalid",
    429: "busy",
    503: "failed",
}


class Refusal(HTTPException):
    """For a failure whose code does not follow from its status."""

    def __init__(self, status: int, code: str, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(status, message)
        self.code, self.names = code, names


def error_code(error: Exception) -> str:
    """An error of the library is known by its type: `ClassExists` is "class_exists"."""
    if isinstance(error, Refusal):
        return error.code
    if isinstance(error, MemoryError):
        return "out_of_memory"
    if isinstance(error, EverlearnError) and type(error) not in (EverlearnError, InputError):
        return re.sub(r"(?<!^)([A-Z])", r"_\1", type(error).__name__).lower()
    return _CODES.get(_status(error), "failed")


def error_response(error: Exception) -> Response:
    status, code = _status(error), error_code(error)
    message = without_folder(_message(error))
    names = list(getattr(error, "names", []))
    if code == "bad_image" and not names:
        names = [message.partition(": ")[0]]
    if status == 503:  # such as a full disk: the request was sound, and may work later
        warn(message)
    body = json.dumps({"error": message, "code": code, "names": names})
    return Response(body, status, getattr(error, "headers", None), "application/json")


def answer_errors(app: FastAPI) -> None:
    async def answer(request: Request, error: Exception) -> Response:
        if getattr(error, "detail", None) in ("Not Found", "Method Not Allowed"):  # the router's
            assert isinstance(error, HTTPException)
            route = f"{request.method} {request.scope['path']}"
            error.detail = f"There is no route {route}. GET /openapi.json lists the routes."
        return error_response(error)

    requests = (HTTPException, RequestValidationError, ClientDisconnect)
    for kind in (*requests, EverlearnError, OSError, MemoryError):
        app.add_exception_handler(kind, answer)


def _status(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    if isinstance(error, RequestValidationError):
        return 422
    if isinstance(error, NotLatest):
        return 409
    if isinstance(error, ModelGone | Damaged):  # the server's file, and not the request
        return 503
    return 400 if isinstance(error, InputError | ClientDisconnect) else 503


def _message(error: Exception) -> str:
    if isinstance(error, HTTPException):
        return error.detail
    if isinstance(error, ClientDisconnect):
        return "The request was cut off."
    if isinstance(error, MemoryError):
        return "The server ran out of memory. Send fewer or smaller images."
    if not isinstance(error, RequestValidationError):
        return str(error)
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return f"The body is not valid JSON: {first['ctx']['error']}."
    if place := ".".join(map(str, first["loc"][1:])):
        return f"{place}: {first['msg'].removeprefix('Value error, ')}."
    return "Send a JSON object as the body, with Content-Type application/json."
