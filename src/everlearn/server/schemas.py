"""The JSON that routes take and give, where it is not one of the classifier's own results."""

import unicodedata
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from everlearn.server import limits


def _as_stored(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def _usable(name: str) -> str:
    if not name:
        raise ValueError("A name cannot be blank")
    if "\N{REPLACEMENT CHARACTER}" in name:
        raise ValueError("The name was not sent as UTF-8")
    if any(unicodedata.category(char) == "Cc" for char in name):
        raise ValueError("A name cannot hold control characters")
    return name


Name = Annotated[str, Field(min_length=1), AfterValidator(_as_stored)]
NewName = Annotated[
    str,
    Field(min_length=1, max_length=limits.NAME_LENGTH),
    AfterValidator(_as_stored),
    AfterValidator(_usable),
]
Id = Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
Ids = Annotated[list[Id], Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Body(BaseModel):
    """A misspelt field is refused, because ignoring it could change the wrong images."""

    model_config = ConfigDict(extra="forbid")


class Error(BaseModel):
    error: str
    code: str = Field(description="The kind of failure, for a program to tell them apart.")
    names: list[str] = Field(description="The files or classes concerned, if any.")


class Change(BaseModel):
    change: int = Field(description="For `POST /changes/{change}/undo`.")
    time: datetime
    description: str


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
