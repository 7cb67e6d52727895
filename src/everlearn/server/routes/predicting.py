"""Asking the model."""

import base64
from dataclasses import asdict, replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from everlearn.classifier.results import Neighbour, Prediction
from everlearn.core.errors import InputError
from everlearn.server.schemas import Name, image_body
from everlearn.server.service import Served
from everlearn.server.uploads import as_pictures, as_sent, read_images

router = APIRouter(tags=["Predict"])

FileName = Annotated[str | None, Query(description="What to call an image that is the body.")]
Top = Annotated[int, Query(ge=1, le=100_000, description="How many classes to list.")]
Keep = Annotated[bool, Query(description="Whether an unsure image may be kept for review.")]


class Explained(BaseModel):
    prediction: Prediction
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
) -> list[Prediction]:
    """Name the class of each image, as `everlearn predict --json` does."""
    with service.predictions.place():
        uploads = await read_images(request, name)
        return await service.predictions.run(
            lambda: service.predict(uploads, keep, top=top, unknown_threshold=unknown_threshold)
        )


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
) -> Explained:
    """Answer for one image, with a heat map and the nearest taught images."""

    def work() -> Explained:
        options: dict[str, Any] = {"label": label, "neighbours": neighbours, "heat_map": heat_map}
        with as_pictures([upload]) as pictures:
            found = service.full().explain(pictures, top=top, **options)
        prediction = service.answered(upload, found.prediction, keep)
        found = replace(found, prediction=prediction, neighbours=as_sent(found.neighbours))
        jpeg = base64.b64encode(upload.preview(960)).decode() if preview else None
        return Explained(**asdict(found), preview=jpeg and f"data:image/jpeg;base64,{jpeg}")

    with service.predictions.place():
        upload, *others = await read_images(request, name)
        if others:
            raise InputError(f"Send one image to explain, not {len(others) + 1}.")
        return await service.predictions.run(work)
