"""The server itself."""

import hmac
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from pydantic import BaseModel, Field

from everlearn.core.text import printable
from everlearn.server import limits, sign_in
from everlearn.server.review import UNSURE_BELOW
from everlearn.server.schemas import Progress
from everlearn.server.service import Served

router = APIRouter(tags=["Server"])


class ReviewStatus(BaseModel):
    keeping: bool
    images: int
    latest: str | None = Field(description="The id of the newest one.")
    capacity: int
    unsure_below: float = UNSURE_BELOW


class Limits(BaseModel):
    images: int = limits.IMAGES
    image_bytes: int = limits.IMAGE_BYTES
    archive_bytes: int = limits.ARCHIVE_BYTES
    name_length: int = limits.NAME_LENGTH


class Status(BaseModel):
    model: str
    revision: str = Field(description="It differs after any change, whoever made it.")
    read_only: bool
    exported: bool
    needs_token: bool
    progress: Progress | None = Field(description="Of the lesson that is being learned.")
    problem: str | None = Field(description="Why the model's file cannot be read just now.")
    review: ReviewStatus
    limits: Limits


@router.get("/health")
@router.head("/health", include_in_schema=False)  # as some load balancers ask
async def health() -> dict[str, str]:
    """Check that the server is up."""
    return {"status": "ok"}


@router.get("/info")
def info(service: Served) -> dict[str, Any]:
    """Describe the model, as `everlearn info --json` does."""
    return service.current().info()


@router.get("/status")
def status(service: Served) -> Status:
    """See whether the model has changed, and how far a long lesson has come."""
    service.current()
    review, kept = service.review, service.review.waiting()
    return Status(
        model=printable(service.path.name),
        revision=service.revision,
        read_only=service.read_only,
        exported=service.exported,
        needs_token=bool(service.token),
        progress=service.progress,
        problem=service.problem and printable(service.problem),
        review=ReviewStatus(
            keeping=review.keeping,
            images=len(kept),
            latest=kept[0].id if kept else None,
            capacity=review.capacity,
        ),
        limits=Limits(),
    )


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Served) -> bytes:
    """Get counts and times for Prometheus."""
    found, classes = service.metrics, service.current().classes
    found.classes.set(len(classes))
    found.images.set(sum(count or 0 for count in classes.values()))
    for queue in service.queues:
        found.queued.labels(queue.name).set(queue.taken)
    return generate_latest(found.registry)


@router.post("/sign-in", status_code=303, response_class=Response)
async def start_session(request: Request, service: Served, token: Annotated[str, Form()]) -> Any:
    """Trade the token for the cookie that the page uses."""
    given = token.strip().encode(errors="replace")
    if service.token and hmac.compare_digest(given, service.token.encode()):
        return sign_in.start_session(request, service.token)
    return sign_in.sign_in_page(wrong=True)


@router.post("/sign-out", status_code=204)
async def end_session(request: Request) -> Response:
    """Drop that cookie."""
    return sign_in.end_session(request)
