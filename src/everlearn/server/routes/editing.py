"""Seeing and mending what the model was taught."""

import os
from collections import defaultdict
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from everlearn import Classifier
from everlearn.classifier.errors import ClassExists
from everlearn.classifier.results import Sample
from everlearn.core.errors import InputError
from everlearn.server import limits, pictures
from everlearn.server.schemas import Body, Changed, Fraction, Id, Ids, JpegResponse, Name, NewName
from everlearn.server.service import Served, Service, Writable
from everlearn.server.uploads import as_sent

router = APIRouter(tags=["Edit"])

_NARROWEST_CROP = 0.01  # less is a slip of the pointer


class Class(BaseModel):
    name: str
    images: int | None = Field(description="Null for an export of version 1.")
    latest: list[Sample] = Field(description="Up to 12, newest first.")


class NewClass(Body):
    name: NewName


class Images(BaseModel):
    total: int
    images: list[Sample]


class Remove(Body):
    classes: list[Name] = Field([], description="Whole classes.")
    images: list[Id] = Field([], description="Ids, from `GET /images`.")
    label: Name | None = Field(None, description="Take the images from this class only.")


class Forget(Remove):
    removed: bool = Field(False, description="Erase all that could still be restored.")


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
    taught: Literal["keep", "reread", "remove"] | None = Field(
        None, description="What becomes of the taught images, if there are any."
    )


@router.get("/classes")
def list_classes(service: Served) -> list[Class]:
    """List the classes, each with its latest images."""
    classifier, samples = service.current(), defaultdict(list)
    if service.facts().info["editable"] and not service.model.failure:
        for sample in classifier.samples():
            samples[sample.label].append(sample)
    classes = dict(classifier.classes)
    if not service.read_only:
        classes |= dict.fromkeys(service.marks.empty_classes(classes), 0)
    return [
        Class(name=name, images=count, latest=_newest_first(samples[name], 0, 12))
        for name, count in classes.items()
    ]


@router.post("/classes")
async def add_class(service: Writable, body: NewClass) -> Class:
    """Add a class that has no images yet."""

    def work(model: Classifier) -> None:
        empty = service.marks.empty_classes(model.classes)
        if body.name in model.classes or body.name in empty:
            raise ClassExists(f"There is already a class {body.name!r}.")
        if len(empty) >= limits.EMPTY_CLASSES:
            raise InputError(f"There are {len(empty):,} classes without images already.")
        service.marks.set_empty_classes(add=[body.name])

    await service.change(work)
    return Class(name=body.name, images=0, latest=[])


@router.get("/images")
def list_images(
    service: Served,
    label: Name | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Images:
    """List the taught images, newest first."""
    classifier = service.full()
    is_empty = label in service.marks.empty_classes(classifier.classes)
    samples = [] if is_empty else classifier.samples(label)
    return Images(total=len(samples), images=_newest_first(samples, offset, limit))


@router.get("/images/{id}/thumbnail", response_class=JpegResponse)
def thumbnail(service: Served, id: Id) -> Response:
    """Get a taught image's thumbnail, if the model keeps them."""
    return JpegResponse(_thumbnail(service, id))


@router.get("/images/{id}/picture", response_class=JpegResponse)
async def picture(service: Served, id: Id) -> Response:
    """Get it larger, if its file is at hand."""
    return JpegResponse(
        await service.pictures.submit(
            lambda: pictures.of_taught(service, id, _thumbnail(service, id))
        )
    )


@router.post("/remove")
async def remove(service: Writable, body: Remove) -> Changed:
    """Remove classes or images, which can be restored."""

    def work(model: Classifier) -> None:
        empty = set(service.marks.empty_classes(model.classes)).intersection(body.classes)
        classes = [name for name in body.classes if name not in empty]
        if classes or body.images or not empty:
            model.remove(classes or None, _ids(body.images), label=body.label)
        if empty:
            service.marks.set_empty_classes(drop=empty)

    return await service.change(work)


@router.post("/forget")
async def forget(service: Writable, body: Forget) -> Changed:
    """Erase classes or images for good."""
    chosen = body.classes or None, _ids(body.images)
    return await service.change(
        lambda model: model.forget(*chosen, label=body.label, removed=body.removed)
    )


@router.post("/relabel")
async def relabel(service: Writable, body: Relabel) -> Changed:
    """Move images to another class, which may be new."""
    ids = _ids(body.images)
    return await service.change(lambda model: model.relabel(ids, body.to, label=body.label))


@router.post("/rename")
async def rename(service: Writable, body: Rename) -> Changed:
    """Rename a class, or join it to another."""

    def work(model: Classifier) -> None:
        empty = service.marks.empty_classes(model.classes)
        if body.old not in empty:
            model.rename(body.old, body.new, join=body.join)
            return
        is_taken = body.new != body.old and (body.new in model.classes or body.new in empty)
        if is_taken and not body.join:
            raise ClassExists(f"There is already a class {body.new!r}.")
        service.marks.set_empty_classes(add=[] if is_taken else [body.new], drop=[body.old])

    return await service.change(work)


@router.put("/crop")
async def crop(service: Writable, body: Crop) -> Changed:
    """Set the part of each image that the model reads."""
    if body.box:
        left, top, right, bottom = body.box
        if min(right - left, bottom - top) < _NARROWEST_CROP:
            raise InputError("A crop must span at least 1% of the width and of the height.")
    return await service.change(lambda model: model.set_crop(body.box, taught=body.taught))


@router.post("/inspect")
async def start_inspecting(service: Writable) -> Changed:
    """Make a model without images an inspecting one, for good."""
    return await service.change(lambda model: model.start_inspecting())


def _ids(ids: list[str]) -> list[str] | None:
    """The classifier takes a string that is no id for a path, which a request must never name."""
    for id in filter(os.path.lexists, ids):
        raise InputError(f"The model has no image with the id {id!r}.")
    return ids or None


def _thumbnail(service: Service, id: str) -> bytes:
    if (jpeg := service.full().thumbnail(id)) is None:
        raise HTTPException(404, f"The model has no thumbnail of {id}.")
    return jpeg


def _newest_first(samples: list[Sample], offset: int, limit: int) -> list[Sample]:
    return as_sent(samples[::-1][offset : offset + limit])
