"""Lessons."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from everlearn.classifier.inspection.sources import lessons
from everlearn.classifier.reading import Box, labelled
from everlearn.classifier.results import Notice, Suspect
from everlearn.core.errors import InputError
from everlearn.core.log import LOGGER
from everlearn.data.readers.files import File
from everlearn.server import archives
from everlearn.server.schemas import FileName, NewName, Region, image_body, region
from everlearn.server.scratch import scratch_folder, without_folder
from everlearn.server.service import Service, Writable
from everlearn.server.uploads import as_sent, is_archive, read_images

router = APIRouter(tags=["Teach"])


class Taught(BaseModel):
    added: int
    repeated: int
    relabelled: int
    new_classes: list[str]
    conflicts: list[str]
    skipped: list[str]
    lesson: int | None
    suspects: list[Suspect]
    notices: list[Notice]
    warnings: list[str] = Field(description="All that `everlearn learn` would print.")
    change: str | None = Field(description="For `POST /undo`.")


class Found(BaseModel):
    classes: dict[str, int]
    skipped: list[str]


@router.post("/learn", openapi_extra=image_body("application/zip", "application/x-tar"))
async def learn(
    request: Request,
    service: Writable,
    label: Annotated[NewName | None, Query(description="Optional for an archive.")] = None,
    note: Annotated[str | None, Query(max_length=500)] = None,
    strict: Annotated[bool, Query(description="If false, skip damaged images.")] = True,
    replace: Annotated[bool, Query(description="Images leave their earlier class.")] = True,
    name: FileName = None,
    crop: Region = None,
    dry_run: Annotated[bool, Query(description="Only count each class's images.")] = False,
) -> Taught | Found:
    """Teach images of one class, or an archive, as one lesson."""
    if not replace:
        raise InputError("An image that is taught again always leaves its earlier class.")
    box = region(crop)

    def lesson(source: Any) -> Taught | Found:
        if dry_run:
            inspects = service.facts().info["inspect"]
            return Found(classes=_classes(source, label, inspects), skipped=[])
        if label is None and name is None and _is_unnamed(source):
            raise InputError("The images are in no class folder. Give label=NAME or name=NAME.zip.")
        return teach(service, source, label, note=note, strict=strict, crop=box)

    def unzipping(source: Any, files: Mapping[str, File], stem: str) -> Taught | Found:
        if not any(map(archives.is_zip, files)):
            return lesson(source)
        with scratch_folder() as folder:
            skipped = archives.unzip_into(path := folder / f"{stem}.tar", files, strict)
            try:
                result = lesson(path)
            except InputError as error:
                error.args = (" ".join([str(error), *skipped]),)
                raise
        result.skipped += skipped
        return result

    if is_archive(request):
        async with archives.read_archive(request, name) as path:
            return await service.changes.submit(
                lambda: unzipping(path, archives.members(path), path.stem)
            )
    with service.changes.place():
        uploads = await read_images(request, name)
        if label is None:
            raise InputError("Name the images' class, as in /learn?label=NAME.")
        files = [upload.open() for upload in uploads]
        return await service.changes.run(
            lambda: unzipping(files, archives.as_members(uploads), archives.UNNAMED)
        )


def teach(
    service: Service,
    source: Any,
    label: str | None,
    *,
    note: str | None = None,
    strict: bool = True,
    crop: Box | None = None,
) -> Taught:
    """A job for the queue of changes."""
    labels, report = _labels(source, label), service.report
    try:
        with _warnings() as warnings:
            learned, changed = service.changing(
                lambda model: model.learn(
                    source, labels, strict=strict, note=note, progress=report, crop=crop
                )
            )
    except InputError as error:
        skipped = [each for each in warnings if each.startswith("Skipped ")]
        error.args = (" ".join([str(error), *skipped[:3]]),)
        raise
    finally:
        service.progress = None
    service.metrics.learned.inc(learned.added)
    told = {each.text for each in learned.notices} | {f"Skipped {e}" for e in learned.skipped}
    notices = [Notice("reading", text) for text in warnings if text not in told] + learned.notices
    return Taught(
        added=learned.added,
        repeated=learned.repeated,
        relabelled=learned.relabelled,
        new_classes=learned.new_classes,
        conflicts=list(map(without_folder, learned.conflicts)),
        skipped=list(map(without_folder, learned.skipped)),
        lesson=learned.lesson,
        suspects=as_sent(learned.suspects),
        notices=[
            replace(each, text=without_folder(each.text), names=[*map(without_folder, each.names)])
            for each in notices
        ],
        warnings=list(map(without_folder, warnings)),
        change=changed.change,
    )


def _labels(source: Any, label: str | None) -> Any:
    """With a label for each, no file is taken for an archive, which has limits of its own."""
    return [label] * len(source) if isinstance(source, list) else label


def _classes(source: Any, label: str | None, inspects: bool = False) -> dict[str, int]:
    read = lessons if inspects else labelled
    (opened,) = read(source, _labels(source, label))
    return Counter(item.label for item in opened.train)


def _is_unnamed(archive: Path) -> bool:
    """Loose images take their archive's name as their class."""
    has_folders = any("/" in key for key in archives.members(archive))
    return not has_folders and archives.UNNAMED in _classes(archive, None)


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
