"""A request's body as images or as an archive. No name in a request is ever used as a path."""

import asyncio
import io
import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from everlearn.classifier.results import Neighbour, Sample, Suspect
from everlearn.core.errors import InputError
from everlearn.data.images import decode
from everlearn.server import limits
from everlearn.server.scratch import scratch_folder, without_folder

Named = TypeVar("Named", Neighbour, Sample, Suspect)

_ARCHIVES = {
    "application/zip": "upload.zip",
    "application/x-zip-compressed": "upload.zip",
    "application/x-tar": "upload.tar",
}
_TYPES = {"zip": "application/zip", "tar": "application/x-tar"}
_BASE64 = re.compile(rb"[\w+/%-]{60}")


class Upload:
    """An image's bytes, and what its sender called it."""

    def __init__(self, content: bytes, name: str) -> None:
        self.content, self.name = content, name[-limits.NAME_LENGTH :]

    def open(self) -> io.BytesIO:
        file = io.BytesIO(self.content)
        file.name = self.name
        return file

    def preview(self, side: int) -> bytes:
        """As an upright JPEG, because browsers cannot show every format that the model reads."""
        image = decode(self.content, at_least=side)
        image.thumbnail((side, side))
        image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        return jpeg.getvalue()


@contextmanager
def as_pictures(uploads: list[Upload]) -> Iterator[list[bytes]]:
    """Bare bytes are one picture each, where a named file may be a video of any length."""
    try:
        yield [upload.content for upload in uploads]
    except InputError as error:
        named = re.sub(r"^image (\d+)", lambda found: uploads[int(found[1])].name, str(error))
        raise InputError(named) from error


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def is_archive(request: Request) -> bool:
    return media_type(request) in _ARCHIVES


async def read_images(request: Request, name: str | None = None) -> list[Upload]:
    """The files of a multipart form, or else the body, whatever type it claims to have."""
    if media_type(request) == "multipart/form-data":
        uploads = await _read_form(request)
    else:
        body = await request.body()
        uploads = [Upload(body, name or "image 0")] if body else []
    if not uploads:
        raise InputError("Send an image's bytes as the body, or images as a multipart form.")
    for upload in uploads:
        start = upload.content[:256]
        if start.isascii() and _BASE64.search(start):
            raise InputError(
                f"{upload.name} is base64 text. Send the image file's own bytes, as in "
                '`curl --data-binary @photo.jpg`, or send {"inputs": "BASE64"} to /hf.'
            )
        if kind := _archive_kind(upload.content):
            where = f"as the body, with Content-Type {_TYPES[kind]}"
            raise InputError(f"Only /learn takes a {kind}: {where}.")
    return uploads


@asynccontextmanager
async def read_archive(request: Request) -> AsyncIterator[Path]:
    """A temporary file, so that the archive is read by the same rules as on the command line."""
    with scratch_folder() as folder:
        path = Path(folder, _ARCHIVES[media_type(request)])
        try:
            with path.open("w+b") as file:
                async for chunk in request.stream():
                    await asyncio.to_thread(file.write, chunk)
                file.seek(0)
                start = file.read(262)
            if not _archive_kind(start):
                raise InputError("The body is neither a zip nor an uncompressed tar.")
            yield path
        finally:
            os.truncate(path, 0)  # frees the space even if the reader still has the file open


def as_sent(images: Iterable[Named]) -> list[Named]:
    return [replace(each, path=each.path and without_folder(each.path)) for each in images]


def _archive_kind(content: bytes) -> str | None:
    if content.startswith(b"PK"):
        return "zip"
    return "tar" if content[257:262] == b"ustar" else None


async def _read_form(request: Request) -> list[Upload]:
    try:
        form = await request.form(max_files=limits.IMAGES, max_part_size=limits.IMAGE_BYTES)
    except HTTPException as error:
        if error.detail.startswith("Too many files"):
            message = f"The request is over the limit of {limits.IMAGES} images."
            raise HTTPException(413, message) from None
        raise
    except (ValueError, LookupError) as error:
        raise InputError(f"The multipart form is damaged: {error}.") from error
    try:
        uploads: list[Upload] = []
        for field, value in form.multi_items():
            if not isinstance(value, UploadFile):
                raise InputError(
                    f"The form's field {field!r} is not a file. Give options in the address, "
                    "as in /learn?label=NAME."
                )
            uploads.append(Upload(await value.read(), value.filename or f"image {len(uploads)}"))
        return uploads
    finally:
        await form.close()
