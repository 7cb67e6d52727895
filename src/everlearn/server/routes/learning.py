"""Lessons."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from everlearn.classifier.results import Lesson, Suspect
from everlearn.core.errors import InputError
from everlearn.core.log import LOGGER
from everlearn.server import edits
from everlearn.server.routes.predicting import FileName
from everlearn.server.schemas import Body, Change, NewName, Progress, image_body
from everlearn.server.scratch import without_folder
from everlearn.server.service import Served, Service, Writable
from everlearn.server.uploads import as_sent, is_archive, read_archive, read_images

router = APIRouter(tags=["Teach"])


class Taught(BaseModel):
    added: int
    repeated: int
    new_classes: list[str]
    conflicts: list[str]
    skipped: list[str]
    lesson: int | None
    suspects: list[Suspect]
    warnings: list[str]
    change: int | None = Field(description="For `POST /changes/{change}/undo`.")


class Undo(Body):
    lesson: int | None = Field(None, ge=0, le=2**31, description="From `GET /history`.")


@router.post("/learn", openapi_extra=image_body("application/zip", "application/x-tar"))
async def learn(
    request: Request,
    service: Writable,
    label: Annotated[NewName | None, Query(description="Optional for an archive.")] = None,
    note: Annotated[str | None, Query(max_length=500)] = None,
    strict: Annotated[bool, Query(description="If false, skip damaged images.")] = True,
    replace: Annotated[bool, Query(description="Drop these images' earlier labels.")] = False,
    name: FileName = None,
) -> Taught:
    """Teach images of one class, or an archive of class folders, as one lesson."""

    async def run(source: Any) -> Taught:
        return await service.changes.run(
            service.writing(lambda _: teach(service, source, label, note, strict, replace))
        )

    if is_archive(request):
        async with read_archive(request) as archive:
            with service.changes.place():
                return await run(archive)
    with service.changes.place():
        uploads = await read_images(request, name)
        if label is None:
            raise InputError("Name the images' class, as in /learn?label=NAME.")
        return await run([upload.open() for upload in uploads])


@router.get("/history")
def history(service: Served) -> list[Lesson]:
    """List the lessons, oldest first, as `everlearn history --json` does."""
    return service.full().history()


@router.post("/undo")
async def undo_lesson(service: Writable, body: Undo | None = None) -> Change:
    """Forget a lesson: the latest, unless one is named."""
    lesson = body.lesson if body else None
    return await service.edit(lambda classifier: edits.undo_lesson(classifier, lesson))


def teach(
    service: Service,
    source: Any,
    label: str | None,
    note: str | None,
    strict: bool = True,
    replace: bool = False,
    after_undo: Callable[[], object] = lambda: None,
) -> Taught:
    def report(done: int, total: int) -> None:
        service.progress = Progress(done=done, total=total)

    classifier, change = service.classifier, None
    # With a label for each, no file is taken for an archive, which has limits of its own.
    labels = [label] * len(source) if isinstance(source, list) else label
    with _warnings() as warnings:
        learned = classifier.learn(source, labels, strict=strict, note=note, progress=report)
    service.metrics.learned.inc(learned.added)
    messages = {"warnings": warnings, "conflicts": learned.conflicts, "skipped": learned.skipped}
    if learned.lesson is not None and classifier.info()["editable"]:
        forget, replaced = edits.lesson_undoer(classifier, learned.lesson), []
        if replace and learned.conflicts:
            replaced = edits.drop_other_labels(classifier, learned.lesson)
            others = [each for each in warnings if not each.startswith(tuple(learned.conflicts))]
            messages |= {"warnings": others, "conflicts": []}

        def undo() -> None:
            forget()
            if replaced:
                classifier.merge(*replaced)
            after_undo()

        description = f"Taught {edits.counted(learned.added)}" + (f" as “{label}”" if label else "")
        change = service.remember(edits.Edit(description, undo)).change
    messages = {key: list(map(without_folder, texts)) for key, texts in messages.items()}
    return Taught(
        **asdict(learned) | messages | {"suspects": as_sent(learned.suspects)}, change=change
    )


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """What the classifier warns of on this thread, for the sender to see too."""
    messages: list[str] = []
    thread = threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            messages.append(record.getMessage())
        return True

    LOGGER.addFilter(note)
    try:
        yield messages
    finally:
        LOGGER.removeFilter(note)
