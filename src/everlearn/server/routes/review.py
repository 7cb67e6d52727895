"""The unknown and unsure images that the server was asked about."""

from collections import defaultdict
from datetime import datetime
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from everlearn.classifier.results import Prediction
from everlearn.core.errors import InputError
from everlearn.server import edits
from everlearn.server.review import Frame
from everlearn.server.routes.editing import JpegResponse
from everlearn.server.routes.learning import Taught, teach
from everlearn.server.schemas import Body, Change, Id, Ids, NewName
from everlearn.server.service import Served, Service, Writable
from everlearn.server.uploads import Upload

router = APIRouter(prefix="/review", tags=["Review"])


class Kept(BaseModel):
    id: str
    time: datetime
    prediction: Prediction = Field(description="The answer that was given at the time.")


class KeptGroup(BaseModel):
    kind: Literal["unknown", "unsure"]
    suggested: str | None
    images: list[Kept]


class Dismiss(Body):
    images: Ids


class Label(Dismiss):
    label: NewName


class Keeping(Body):
    keeping: bool


@router.get("")
async def list_kept(service: Served, by_look: bool = False) -> list[KeptGroup]:
    """List the kept images: unknown ones first, then unsure ones by their best class.

    `by_look` sorts the unknown ones into groups that look alike, which encodes each of them.
    """
    unknown: list[Frame] = []
    unsure: dict[str, list[Frame]] = defaultdict(list)
    for frame in service.review.waiting():
        (unsure[frame.prediction.label] if frame.prediction.label else unknown).append(frame)
    alike = [unknown] if unknown else []
    if by_look and len(unknown) > 1:
        alike = await service.reports.submit(lambda: _discover(service, unknown))
    groups = [_group(frames, None) for frames in alike]
    by_size = sorted(unsure.items(), key=lambda group: -len(group[1]))
    return groups + [_group(frames, label) for label, frames in by_size]


@router.get("/{id}/thumbnail", response_class=JpegResponse)
def kept_thumbnail(service: Served, id: Id) -> Response:
    """Get a small copy of a kept image."""
    (frame,) = service.review.find([id])
    return JpegResponse(frame.upload.preview(256))


@router.post("/label")
async def label_kept(service: Writable, body: Label) -> Taught:
    """Teach kept images as one class."""
    review = service.review
    files = [frame.upload.open() for frame in review.find(body.images)]

    def work(_: object) -> Taught:
        taught = teach(
            service,
            files,
            body.label,
            note="From review",
            replace=True,
            after_undo=lambda: review.settle(body.images, False),
        )
        review.settle(body.images)
        return taught

    return await service.changes.submit(service.writing(work))


@router.post("/dismiss")
async def dismiss_kept(service: Writable, body: Dismiss) -> Change:
    """Take kept images off the list without teaching them."""
    review = service.review

    def work(_: object) -> edits.Edit:
        description = f"Dismissed {edits.counted(len(review.find(body.images)))}"
        review.settle(body.images)
        return edits.Edit(description, lambda: review.settle(body.images, False))

    return await service.edit(work)


@router.put("/keeping")
async def switch_keeping(service: Writable, body: Keeping) -> Keeping:
    """Switch keeping on, or switch it off and drop every kept image."""
    if body.keeping and not service.review.capacity:
        raise InputError("This server was started with --keep 0, so it keeps no images.")
    service.review.switch(body.keeping)
    return body


def _group(frames: list[Frame], suggested: str | None) -> KeptGroup:
    images = [Kept(id=each.id, time=each.time, prediction=each.prediction) for each in frames]
    return KeptGroup(kind="unsure" if suggested else "unknown", suggested=suggested, images=images)


def _discover(service: Service, frames: list[Frame]) -> list[list[Frame]]:
    """Labelling one group must not cost a new search, nor shuffle the groups that are left."""
    if any(frame.group is None for frame in frames):
        files = [Upload(frame.upload.content, frame.id).open() for frame in frames]
        groups = service.full().discover(files, unknown_only=False)
        number = {key: index for index, group in enumerate(groups) for key in group.paths}
        for frame in frames:
            frame.group = number.get(frame.id, len(groups))
    found = defaultdict(list)
    for frame in frames:
        found[frame.group].append(frame)
    return sorted(found.values(), key=len, reverse=True)
