"""Every failure is answered with a status and `{"error": "its cause"}`."""

import json
from collections.abc import Mapping

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.log import warn
from everlearn.server.uploads import without_folder


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps({"error": message}), status, headers, "application/json")


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        message = error.detail
        if message in ("Not Found", "Method Not Allowed"):  # the router's own
            route = f"{request.method} {request.scope['path']}"
            message = f"There is no route {route}. GET /openapi.json lists the routes."
        return error_response(error.status_code, message, error.headers)

    @app.exception_handler(InputError)
    async def bad_input(request: Request, error: InputError) -> Response:
        return error_response(400, without_folder(str(error)))

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:]))
        if first["type"] == "json_invalid":
            return error_response(422, f"The body is not valid JSON: {first['ctx']['error']}.")
        if not place:
            message = "Send a JSON object as the body, with Content-Type application/json."
            return error_response(422, message)
        return error_response(422, f"{place}: {first['msg'].removeprefix('Value error, ')}.")

    @app.exception_handler(ClientDisconnect)
    async def cut_off(request: Request, error: ClientDisconnect) -> Response:
        return error_response(400, "The request was cut off.")

    @app.exception_handler(EverlearnError)
    @app.exception_handler(OSError)
    async def failed(request: Request, error: Exception) -> Response:
        """Such as a full disk: the request was sound, and may work later."""
        warn(str(error))
        return error_response(503, str(error))
