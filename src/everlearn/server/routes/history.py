"""The model's one history, which the command line and other servers share."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.exceptions import HTTPException

from everlearn import Classifier
from everlearn.classifier.results import Lesson, Removed
from everlearn.core.errors import InputError
from everlearn.server.schemas import Body, Changed, Id
from everlearn.server.service import Served, Writable

router = APIRouter(tags=["History"])


class Redo(Body):
    change: Id | None = Field(None, description="Refuse unless it is this change.")


class Undo(Redo):
    lesson: int | None = Field(None, ge=0, le=2**31, description="From `GET /history`.")


class Restore(Body):
    change: Id = Field(description="From `GET /removed`.")


@router.get("/history")
def history(service: Served) -> list[Lesson]:
    """List the lessons, oldest first."""
    return service.full().history()


@router.get("/changes")
def list_changes(service: Served, limit: Annotated[int, Query(ge=1)] = 100) -> list[Changed]:
    """List the latest changes, oldest first."""
    return [Changed.of(change) for change in service.full().changes()[-limit:]]


@router.post("/undo")
async def undo(service: Writable, body: Undo | None = None) -> Changed:
    """Undo the last change, or take back a lesson."""
    given = body or Undo(change=None, lesson=None)
    if given.change is not None and given.lesson is not None:
        raise InputError("Name a change or a lesson, not both.")
    return await service.change(lambda model: model.undo(given.lesson, change=given.change))


@router.post("/redo")
async def redo(service: Writable, body: Redo | None = None) -> Changed:
    """Redo what was undone."""
    return await service.change(lambda model: model.redo(change=body.change if body else None))


@router.post("/changes/{change}/undo")
async def undo_change(service: Writable, change: Id) -> Changed:
    """Take back the last change, or an older lesson or removal."""

    def work(model: Classifier) -> object:
        found = next((each for each in model.changes() if each.id == change), None)
        if found is None or found.undone:
            raise HTTPException(404, f"Change {change} is undone already, or not of this model.")
        if found.action is None and found.kind == "learn" and found.lesson is not None:
            return model.undo(found.lesson)
        if found.action is None and found.kind in ("remove", "take back"):
            return model.restore(change)
        return model.undo(change=change)

    return await service.change(work)


@router.get("/removed")
def list_removed(service: Served) -> list[Removed]:
    """List what can be restored."""
    return service.full().removed()


@router.post("/restore")
async def restore(service: Writable, body: Restore) -> Changed:
    """Bring removed images back."""
    return await service.change(lambda model: model.restore(body.change))
