"""The server itself."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from prometheus_client import generate_latest
from pydantic import BaseModel, Field

from everlearn.core.errors import EverlearnError
from everlearn.core.text import printable
from everlearn.live.model import STILL_ANSWERS
from everlearn.live.review import UNSURE_BELOW
from everlearn.server import limits
from everlearn.server.errors import error_code
from everlearn.server.inbox import InboxStatus
from everlearn.server.schemas import Changed, Progress
from everlearn.server.service import Served, Service

router = APIRouter(tags=["Server"])


class ReviewStatus(BaseModel):
    keeping: bool
    images: int
    latest: str | None = Field(description="The id of the newest one.")
    capacity: int
    unsure_below: float = UNSURE_BELOW
    revision: str = Field(description="It differs after any change to the queue.")
    problem: str | None = Field(description="Why images cannot be kept just now.")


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
    problem_code: str | None
    editable: bool
    inspect: bool
    undo: Changed | None = Field(description="What `POST /undo` would take back.")
    redo: Changed | None
    review: ReviewStatus
    inbox: InboxStatus | None
    limits: Limits


@router.get("/health")
@router.head("/health", include_in_schema=False)  # as some load balancers ask
async def health() -> dict[str, str]:
    """Check that the server is up."""
    return {"status": "ok"}


@router.get("/info")
def info(service: Served) -> dict[str, Any]:
    """Describe the model."""
    return service.current().info()


@router.get("/status")
def status(service: Served) -> Status:
    """See whether the model has changed, and how far a long lesson has come."""
    facts = service.facts()
    if service.inbox:
        service.inbox.refill()
    # Before the queue is read, so that "ready" never comes with half a round.
    inbox = service.inbox.status() if service.inbox else None
    review, marks = _review_status(service)
    actions = {change.action: Changed.of(change) for change in facts.changes if change.action}
    failure = service.model.failure
    return Status(
        model=printable(service.path.name),
        revision=f"{facts.revision}{marks}",
        read_only=service.read_only,
        exported=service.exported,
        needs_token=bool(service.token),
        progress=service.progress,
        problem=printable(f"{failure} {STILL_ANSWERS}") if failure else None,
        problem_code=error_code(failure) if failure else None,
        editable=facts.info["editable"],
        inspect=facts.info.get("inspect", False),
        undo=actions.get("undo"),
        redo=actions.get("redo"),
        review=review,
        inbox=inbox,
        limits=Limits(),
    )


def _review_status(service: Service) -> tuple[ReviewStatus, str]:
    """And the revision of the marks, which are in the same file."""
    review = service.review
    try:
        settings, keeping, kept = review.file.settings(), review.keeping, service.listing.waiting()
        problem = review.problem
    except (EverlearnError, OSError) as error:
        settings, keeping, kept, problem = {}, False, [], str(error)
    status = ReviewStatus(
        keeping=keeping,
        images=len(kept),
        latest=kept[0].id if kept else None,
        capacity=review.capacity,
        revision=settings.get("revision", ""),
        problem=problem and printable(problem),
    )
    return status, settings.get("marks", "")


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Served) -> bytes:
    """Get counts and times for Prometheus."""
    found, classes = service.metrics, service.current().classes
    found.classes.set(len(classes))
    found.images.set(sum(count or 0 for count in classes.values()))
    for queue in service.queues:
        found.queued.labels(queue.name).set(queue.taken)
    return generate_latest(found.registry)


@router.get("/sign-in", include_in_schema=False)
async def to_the_page() -> Response:
    return RedirectResponse("./", 303)


@router.post("/sign-in", status_code=303, response_class=Response)
async def start_session(
    request: Request,
    service: Served,
    token: Annotated[str, Form()],
    screen: Annotated[str, Form(description="Where on the page to go.")] = "",
) -> Any:
    """Trade the token for the page's cookie."""
    if service.sessions is None:
        return await to_the_page()
    return service.sessions.sign_in(request, token, screen)


@router.post("/sign-out", status_code=204)
def end_session(request: Request, service: Served) -> Response:
    """End that session."""
    if service.sessions is None:
        return Response(status_code=204)
    return service.sessions.sign_out(request)
