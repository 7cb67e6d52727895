"""Seeing and mending what the model was taught."""

from collections import defaultdict
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from everlearn.classifier.results import Sample
from everlearn.server import edits
from everlearn.server.schemas import Body, Change, Fraction, Id, Ids, Name, NewName
from everlearn.server.service import Served, Writable
from everlearn.server.uploads import as_sent

router = APIRouter(tags=["Edit"])


class JpegResponse(Response):
    media_type = "image/jpeg"

    def __init__(self, content: bytes, status_code: int = 200) -> None:
        # An id stands for an image's bytes, so its thumbnail does not go stale.
        super().__init__(content, status_code, {"Cache-Control": "private, max-age=3600"})


class Class(BaseModel):
    name: str
    images: int | None = Field(description="Null for an export of version 1.")
    latest: list[Sample] = Field(description="Up to 12, newest first.")


class Images(BaseModel):
    total: int
    images: list[Sample]


class Forget(Body):
    classes: list[Name] = Field([], description="Whole classes.")
    images: list[Id] = Field([], description="Ids, from `GET /images`.")
    label: Name | None = Field(None, description="Take the images from this class only.")


class Relabel(Body):
    images: Ids
    to: NewName
    label: Name | None = Field(None, description="Take the images from this class only.")


class Rename(Body):
    old: Name
    new: NewName
    join: bool = Field(False, description="Allow `new` to be a class already.")


class Crop(Body):
    box: tuple[Fraction, Fraction, Fraction, Fraction] | None = Field(
        description="Left, top, right and bottom, or null for the whole image."
    )


@router.get("/classes")
def list_classes(service: Served) -> list[Class]:
    """List the classes, each with its latest images."""
    classifier, samples = service.current(), defaultdict(list)
    if not service.exported and classifier.info()["editable"]:
        for sample in classifier.samples():
            samples[sample.label].append(sample)
    return [
        Class(name=name, images=count, latest=_newest_first(samples[name], 0, 12))
        for name, count in classifier.classes.items()
    ]


@router.get("/images")
def list_images(
    service: Served,
    label: Name | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Images:
    """List the taught images, newest first."""
    samples = service.full().samples(label)
    return Images(total=len(samples), images=_newest_first(samples, offset, limit))


@router.get("/images/{id}/thumbnail", response_class=JpegResponse)
def thumbnail(service: Served, id: Id) -> Response:
    """Get a taught image's thumbnail, if the model keeps them."""
    if (jpeg := service.full().thumbnail(id)) is None:
        raise HTTPException(404, f"The model has no thumbnail of {id}.")
    return JpegResponse(jpeg)


@router.post("/forget")
async def forget(service: Writable, body: Forget) -> Change:
    """Remove classes, or images by their ids."""
    return await service.edit(
        lambda classifier: edits.forget(classifier, body.classes, body.images, body.label)
    )


@router.post("/relabel")
async def relabel(service: Writable, body: Relabel) -> Change:
    """Move images to another class, which may be new."""
    return await service.edit(
        lambda classifier: edits.relabel(classifier, body.images, body.to, body.label)
    )


@router.post("/rename")
async def rename(service: Writable, body: Rename) -> Change:
    """Rename a class, or join it to another."""
    return await service.edit(
        lambda classifier: edits.rename(classifier, body.old, body.new, body.join)
    )


@router.put("/crop")
async def crop(service: Writable, body: Crop) -> Change:
    """Set the part of each image that the model looks at from now on."""
    return await service.edit(lambda classifier: edits.crop(classifier, body.box))


@router.get("/changes")
async def list_changes(service: Served) -> list[Change]:
    """List the changes through this server that can still be undone, oldest first."""
    return [change for change, _ in service.undoable.values()]


@router.post("/changes/{change}/undo")
async def undo_change(service: Writable, change: int) -> Change:
    """Take a change back."""
    return await service.changes.submit(service.writing(lambda _: service.undo(change)))


def _newest_first(samples: list[Sample], offset: int, limit: int) -> list[Sample]:
    return as_sent(samples[::-1][offset : offset + limit])
