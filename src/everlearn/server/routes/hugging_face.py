"""The protocol of Hugging Face's `InferenceClient.image_classification`."""

import base64
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from everlearn.core.errors import InputError
from everlearn.server.routes import status
from everlearn.server.schemas import image_body
from everlearn.server.service import Served
from everlearn.server.uploads import Upload, media_type, read_images

router = APIRouter(tags=["Predict"])
router.add_api_route("/hf/health", status.health, include_in_schema=False)
router.add_api_route("/hf/info", status.info, include_in_schema=False)

_JSON = {
    "type": "object",
    "required": ["inputs"],
    "properties": {
        "inputs": {"type": "string", "contentEncoding": "base64"},
        "parameters": {"type": "object", "properties": {"top_k": {"type": "integer"}}},
    },
}


class Parameters(BaseModel):
    top_k: int | None = Field(None, ge=1, le=100_000)
    function_to_apply: Literal["softmax"] | None = None


class Question(BaseModel):
    inputs: str
    parameters: Parameters | None = None


class Score(BaseModel):
    label: str
    score: float


@router.post("/hf", openapi_extra=image_body(json=_JSON))
async def hugging_face(request: Request, service: Served) -> list[Score]:
    """Answer Hugging Face's client."""
    with service.predictions.place():
        if media_type(request) == "application/json":
            uploads, top = _from_json(await request.body())
        else:
            uploads, top = await read_images(request), None
        if len(uploads) > 1:
            raise InputError("Send one image to /hf, or several to /predict.")
        (found,) = await service.predictions.run(
            lambda: service.predict(uploads, keep=True, top=top or 5)
        )
    guesses = [] if found.label is None else found.top
    return [Score(label=guess.label, score=guess.confidence) for guess in guesses]


def _from_json(body: bytes) -> tuple[list[Upload], int | None]:
    try:
        question = Question.model_validate_json(body)
    except ValidationError as error:
        faults = [each | {"loc": ("body", *each["loc"])} for each in error.errors()]
        raise RequestValidationError(faults) from None
    try:
        content = base64.b64decode("".join(question.inputs.split()), validate=True)
    except ValueError:
        raise InputError("inputs must be an image file in base64, not a URL or a path.") from None
    return [Upload(content, "image 0")], question.parameters.top_k if question.parameters else None
