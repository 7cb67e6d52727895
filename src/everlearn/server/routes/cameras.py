"""The cameras that the server was started with. No request can name another source."""

import asyncio
import io
import time
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from PIL import Image
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from everlearn.classifier.reading import Box
from everlearn.core.errors import InputError
from everlearn.live.camera import Camera, cut, jpeg
from everlearn.live.regions import WHOLE, checked_regions
from everlearn.live.tracking import Tracker
from everlearn.server.errors import Refusal
from everlearn.server.routes.learning import Taught, teach
from everlearn.server.schemas import Body, Fraction, Name, NewName, Verdict
from everlearn.server.service import Served, Service, Writable

router = APIRouter(tags=["Cameras"])

_MOST_LISTENERS = 32
_KEEPALIVE_SECONDS = 15  # or a proxy would close a quiet stream

RegionName = Annotated[Name | None, Query(description="One of the camera's regions.")]


class State(BaseModel):
    label: str | None
    confidence: float
    since: str


class Watched(BaseModel):
    name: str | None = Field(description="None for the whole picture.")
    box: Box | None
    state: State | None = Field(description="None until an answer has lasted.")
    answer: Verdict | None = Field(description="For the latest frame.")
    drift: bool
    defective: bool | None = Field(description="None unless the model inspects.")


class Followed(BaseModel):
    name: str
    source: str = Field(description="Without any user, password, path or query.")
    online: bool
    problem: str | None
    width: int | None
    height: int | None
    regions: list[Watched]
    events: list[dict[str, Any]] = Field(description="The last 50, newest first.")


class Drawn(Body):
    name: str
    box: tuple[Fraction, Fraction, Fraction, Fraction]


class Drawing(Body):
    regions: list[Drawn]


class Picture(Response):
    media_type = "image/jpeg"


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


@router.get("/cameras")
async def list_cameras(service: Served) -> list[Followed]:
    """List the cameras, with their regions, states and recent events."""
    return [_described(camera) for camera in service.watch.cameras.values()]


@router.get("/cameras/{name}/picture", response_class=Picture)
def camera_picture(
    name: str,
    service: Served,
    region: RegionName = None,
    size: Annotated[int | None, Query(ge=16, le=4096, description="Its longest side.")] = None,
) -> Response:
    """Get a camera's latest frame."""
    picture = _latest(_camera(service, name), region)
    if size is None:
        return Picture(jpeg(picture))
    smaller = picture.copy()
    smaller.thumbnail((size, size))
    return Picture(jpeg(smaller, quality=80))


@router.put("/cameras/{name}/regions")
def draw_regions(name: str, body: Drawing, service: Writable) -> Followed:
    """Replace a camera's regions."""
    camera, file = _camera(service, name), service.watch.region_file
    try:
        regions = checked_regions((each.name, each.box) for each in body.regions)
        if (picture := camera.picture) is not None:
            for region, box in regions.items():
                cut(picture, box, region)
    except InputError as error:
        raise HTTPException(422, str(error)) from error
    assert file is not None
    file.save(camera.name, regions)
    camera.read_regions()
    return _described(camera)


@router.post("/cameras/{name}/learn")
async def learn_frame(
    name: str, label: NewName, service: Writable, region: RegionName = None
) -> Taught:
    """Teach a camera's latest frame, or one region of it."""
    camera = _camera(service, name)
    if region is None and (names := [each.name for each in camera.trackers if each.name]):
        raise InputError(f"Name the region to teach: {', '.join(names)}.")
    picture = _latest(camera, region)  # now, and not when its turn comes

    def lesson() -> Taught:
        file = io.BytesIO(jpeg(picture))
        file.name = " ".join(filter(None, (camera.name, region))) + ".jpg"
        return teach(service, [file], label, crop=None if region is None else WHOLE)

    return await service.changes.submit(lesson)


@router.get("/events", response_class=EventStream, status_code=200)
async def events(service: Served) -> Response:
    """Follow the cameras as server-sent events, which start with the present state."""
    if not service.watch.cameras:
        raise HTTPException(404, "This server has no camera. Start it with --camera.")
    if service.watch.subscribers >= _MOST_LISTENERS:
        message = f"{_MOST_LISTENERS} programs follow the events already."
        raise HTTPException(429, message, {"Retry-After": "10"})
    return EventStream(_messages(service), headers={"X-Accel-Buffering": "no"})


async def _messages(service: Service) -> AsyncIterator[str]:
    with service.watch.subscription() as outbox:
        next_keepalive = 0.0
        while not service.stopping.is_set():
            if (event := outbox.take(0)) is not None:
                yield f"data: {event.to_json()}\n\n"
            elif time.monotonic() >= next_keepalive:
                next_keepalive = time.monotonic() + _KEEPALIVE_SECONDS
                yield ":\n\n"
            else:
                await asyncio.sleep(0.05)


def _camera(service: Service, name: str) -> Camera:
    if name not in service.watch.cameras:
        raise HTTPException(404, f"There is no camera {name!r}. GET /cameras lists them.")
    return service.watch.cameras[name]


def _latest(camera: Camera, region: str | None) -> Image.Image:
    boxes = {None: None} | {each.name: each.box for each in camera.trackers}
    if region not in boxes:
        raise HTTPException(404, f"The camera {camera.name!r} has no region {region!r}.")
    if (picture := camera.picture) is None:
        raise Refusal(409, "camera_offline", f"The camera {camera.name!r} gives no picture now.")
    return cut(picture, boxes[region], region)


def _described(camera: Camera) -> Followed:
    width, height = camera.size or (None, None)
    return Followed(
        name=camera.name,
        source=camera.shown,
        online=camera.picture is not None,
        problem=camera.problem,
        width=width,
        height=height,
        regions=[_watched(each, camera.model.facts.inspects) for each in camera.trackers],
        events=[asdict(event) for event in camera.recent.copy()],
    )


def _watched(tracker: Tracker, inspects: bool) -> Watched:
    state, answer = None, tracker.answer
    if (last := tracker.state) is not None:
        state = State(label=last.label, confidence=last.confidence, since=str(last.time))
    return Watched(
        name=tracker.name,
        box=tracker.box,
        state=state,
        answer=None if answer is None else Verdict.of(answer),
        drift=tracker.drift is not None,
        defective=tracker.defect is not None if inspects else None,
    )
