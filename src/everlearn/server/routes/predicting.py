"""Asking the model."""

import base64
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from everlearn.classifier.results import Neighbour
from everlearn.core.errors import InputError
from everlearn.live.review import outcome
from everlearn.server import pictures
from everlearn.server.schemas import FileName, Name, Region, Verdict, image_body, region
from everlearn.server.service import Served
from everlearn.server.uploads import as_pictures, as_sent, read_images

router = APIRouter(tags=["Predict"])

Top = Annotated[int, Query(ge=1, le=100_000, description="How many classes to list.")]
Keep = Annotated[bool, Query(description="Whether an unsure image may be kept for review.")]


class Explained(BaseModel):
    prediction: Verdict
    neighbours: list[Neighbour]
    label: str = Field(description="The class that the heat map shows the evidence for.")
    heat_map: list[list[float]] = Field(description="Rows from 0 to 1, over the crop.")
    preview: str | None = Field(description="The upright image, as a `data:` address.")


@router.post("/predict", openapi_extra=image_body())
async def predict(
    request: Request,
    service: Served,
    top: Top = 3,
    unknown_threshold: Annotated[float | None, Query(ge=0, le=1)] = None,
    name: FileName = None,
    keep: Keep = True,
    crop: Region = None,
) -> list[Verdict]:
    """Answer for each image."""
    with service.predictions.place():
        uploads = await read_images(request, name)
        options = {"top": top, "unknown_threshold": unknown_threshold}
        found = await service.predictions.run(
            lambda: service.predict(uploads, keep, region(crop), **options)
        )
    return [Verdict.of(each) for each in found]


@router.post("/explain", openapi_extra=image_body())
async def explain(
    request: Request,
    service: Served,
    label: Annotated[Name | None, Query(description="The heat map's class.")] = None,
    top: Top = 3,
    neighbours: Annotated[int, Query(ge=1, le=100)] = 5,
    heat_map: Annotated[bool, Query(description="It costs a second pass.")] = True,
    preview: bool = False,
    name: FileName = None,
    keep: Keep = True,
    crop: Region = None,
) -> Explained:
    """Answer for one image, with a heat map and the nearest taught images."""

    def work() -> Explained:
        classifier, box = service.full(), region(crop)
        options: dict[str, Any] = {"label": label, "neighbours": neighbours, "heat_map": heat_map}
        with as_pictures([upload]) as images:
            found = classifier.explain(images, top=top, crop=box, **options)
        is_wanted = keep and outcome(found.prediction) != "known" and service.review.capacity > 0
        embedding = classifier.embed(images, crop=box)[0] if is_wanted else None
        prediction = service.answered(upload, found.prediction, embedding, box, is_wanted)
        address = None
        if preview:
            jpeg = pictures.jpeg(service, upload.content, 960, (0, 0, 1, 1))
            address = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        return Explained(
            prediction=Verdict.of(prediction),
            neighbours=as_sent(found.neighbours),
            label=found.label,
            heat_map=found.heat_map,
            preview=address,
        )

    with service.predictions.place():
        upload, *others = await read_images(request, name)
        if others:
            raise InputError(f"Send one image to explain, not {len(others) + 1}.")
        return await service.predictions.run(work)
