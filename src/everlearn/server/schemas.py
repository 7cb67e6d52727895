"""The JSON that routes take and give, where it is not one of the classifier's own results."""

import unicodedata
from dataclasses import asdict
from typing import Annotated, Any, Self

from fastapi import Query, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from everlearn.classifier.reading import Box, as_box
from everlearn.classifier.results import Change, Guess, Notice, Prediction
from everlearn.data.items import class_name
from everlearn.server import limits


def _usable(name: str) -> str:
    if not name:
        raise ValueError("A name cannot be blank")
    if "\N{REPLACEMENT CHARACTER}" in name:
        raise ValueError("The name was not sent as UTF-8")
    if any(unicodedata.category(char) == "Cc" for char in name):
        raise ValueError("A name cannot hold control characters")
    return name


Name = Annotated[str, Field(min_length=1), AfterValidator(class_name)]
NewName = Annotated[
    str,
    Field(min_length=1, max_length=limits.NAME_LENGTH),
    AfterValidator(class_name),
    AfterValidator(_usable),
]
Id = Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
Ids = Annotated[list[Id], Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
FileName = Annotated[str | None, Query(description="What to call the file that is the body.")]
Region = Annotated[
    str | None, Query(description="Left, top, right and bottom, in place of the model's crop.")
]


def region(text: str | None) -> Box | None:
    if text is None:
        return None
    return as_box(text) or (0, 0, 1, 1)


class Body(BaseModel):
    """A misspelt field is refused, because ignoring it could change the wrong images."""

    model_config = ConfigDict(extra="forbid")


class Error(BaseModel):
    error: str
    code: str = Field(description="The kind of failure, for a program to tell them apart.")
    names: list[str] = Field(description="The files or classes concerned, if any.")


class Changed(BaseModel):
    """A change of the model. All is empty if a request left the model as it was."""

    change: str | None = Field(None, description="Its id, for `POST /undo` and `POST /redo`.")
    time: str | None = None
    kind: str | None = None
    description: str = "Nothing was changed"
    undone: bool = False
    action: str | None = Field(None, description="Which of `undo` and `redo` would act on it.")
    lesson: int | None = None
    note: str | None = None
    classes: dict[str, int] = {}
    notices: list[Notice] = []

    @classmethod
    def of(cls, change: Change | None) -> Self:
        return cls() if change is None else cls(change=change.id, **asdict(change))


class Verdict(BaseModel):
    """An inspecting model's answers also have `anomaly`, `defective` and `spots`."""

    model_config = ConfigDict(extra="allow")

    path: str
    label: str | None
    confidence: float
    familiarity: float
    top: list[Guess]

    @classmethod
    def of(cls, prediction: Prediction) -> Self:
        return cls(**asdict(prediction))


class JpegResponse(Response):
    media_type = "image/jpeg"


class Progress(BaseModel):
    done: int
    total: int


def image_body(*more_types: str, **schemas: dict[str, Any]) -> dict[str, Any]:
    """For the OpenAPI document: routes read these bodies themselves, once they have a place."""
    binary = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": {"files": {"type": "array", "items": binary}}}
    content: dict[str, Any] = dict.fromkeys(("application/octet-stream", *more_types), binary)
    content |= {"multipart/form-data": form}
    content |= {f"application/{kind}": schema for kind, schema in schemas.items()}
    described = {kind: {"schema": schema} for kind, schema in content.items()}
    return {"requestBody": {"required": True, "content": described}}
