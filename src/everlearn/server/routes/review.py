"""The images that wait for a label."""

import time
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from everlearn.classifier.errors import NotLatest
from everlearn.classifier.reading import Box, as_box
from everlearn.core.errors import InputError
from everlearn.core.text import printable
from everlearn.server import pictures
from everlearn.server.listing import Answered, kind_of, suggestion_for
from everlearn.server.routes.learning import Taught, teach
from everlearn.server.schemas import Body, Id, Ids, JpegResponse, NewName, Verdict
from everlearn.server.service import Served, Service, Writable
from everlearn.server.uploads import Upload

router = APIRouter(prefix="/review", tags=["Review"])

_KINDS = "defective, unknown, unsure, unfamiliar or known."


class Kept(BaseModel):
    id: str
    time: datetime
    kind: str = Field(description=_KINDS)
    prediction: Verdict | None = Field(description="The present model's, if it has classes.")
    source: str = Field(description="request, camera or inbox.")
    name: str
    crop: Box | None


class KeptGroup(BaseModel):
    kind: str = Field(description="The commonest of its images.")
    suggested: str | None = Field(description="The answer for most of its images, if any.")
    images: list[Kept]


class Chosen(Body):
    images: Ids


class Label(Chosen):
    label: NewName


class Labelled(Taught):
    changes: list[str] = Field(description="A lesson has one crop, so there may be several.")


class Keeping(Body):
    keeping: bool


@router.get("")
async def list_kept(service: Served, by_look: bool = True) -> list[KeptGroup]:
    """List the waiting images, grouped by look or by answer."""

    def work() -> list[KeptGroup]:
        service.current()
        if service.inbox:
            service.inbox.refill()
        return [
            KeptGroup(
                kind=kind_of(group),
                suggested=suggestion_for(group),
                images=[_kept(service, each) for each in group],
            )
            for group in service.listing.groups(by_look)
        ]

    return await service.reports.submit(work)


@router.get("/{id}/thumbnail", response_class=JpegResponse)
async def kept_thumbnail(service: Served, id: Id) -> Response:
    """Get a waiting image, small."""
    return await _picture(service, id, pictures.THUMBNAIL)


@router.get("/{id}/picture", response_class=JpegResponse)
async def kept_picture(service: Served, id: Id) -> Response:
    """Get it large."""
    return await _picture(service, id, pictures.LARGE)


@router.post("/label")
async def label_kept(service: Writable, body: Label) -> Labelled:
    """Teach waiting images as one class."""

    def work() -> Labelled:
        own = as_box(service.facts().info["settings"].get("data.crop"))
        entries = service.listing.find(body.images)
        if len(service.review.untaught(entries)) < len(entries):
            raise NotLatest("Some of these images have been taught meanwhile.")
        by_crop: dict[Box | None, list[Any]] = defaultdict(list)
        for entry in entries:
            upload = Upload(service.listing.content(entry), entry.name)
            file = entry.name if entry.source == "inbox" else upload.open()
            by_crop[None if as_box(entry.crop) == own else entry.crop].append(file)
        lessons = [
            teach(service, files, body.label, note="From review", crop=crop)
            for crop, files in by_crop.items()
        ]
        totals = {
            "added": sum(each.added for each in lessons),
            "new_classes": lessons[0].new_classes,
            "changes": [each.change for each in lessons if each.change],
        }
        return Labelled(**dict(lessons[-1]) | totals)

    return await service.changes.submit(work)


@router.post("/dismiss")
async def dismiss_kept(service: Writable, body: Chosen) -> Chosen:
    """Take images off the list."""
    return await _set_dismissed(service, body, time.time())


@router.post("/restore")
async def restore_kept(service: Writable, body: Chosen) -> Chosen:
    """Put dismissed images back."""
    return await _set_dismissed(service, body, None)


@router.put("/keeping")
async def switch_keeping(service: Writable, body: Keeping) -> Keeping:
    """Switch keeping on, or off, which erases the kept images."""
    if body.keeping and not service.review.capacity:
        raise InputError("This server was started with --keep 0, so it keeps no images.")
    await service.changes.submit(lambda: service.review.switch(body.keeping))
    return body


async def _set_dismissed(service: Service, body: Chosen, when: float | None) -> Chosen:
    def work() -> None:
        digests = [entry.digest for entry in service.listing.find(body.images)]
        service.review.file.set_dismissed(digests, when)

    await service.changes.submit(work)
    return body


async def _picture(service: Service, id: str, side: int) -> Response:
    def work() -> bytes:
        (entry,) = service.listing.find([id])
        return pictures.of_kept(service, entry, side)

    return JpegResponse(await service.pictures.submit(work))


def _kept(service: Service, answered: Answered) -> Kept:
    entry, found, inbox = answered.entry, answered.prediction, service.inbox
    name = printable(inbox.name_of(entry) if inbox and inbox.holds(entry) else entry.name)
    return Kept(
        id=entry.id,
        time=datetime.fromtimestamp(entry.time, UTC),
        kind=answered.kind,
        prediction=Verdict.of(replace(found, path=name)) if found else None,
        source=entry.source,
        name=name,
        crop=entry.crop,
    )
