"""A request's body as images. No name in a request is ever used as a path."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from everlearn.classifier.results import Neighbour, Sample, Suspect
from everlearn.core.errors import InputError
from everlearn.data.images import BadImage
from everlearn.server import limits
from everlearn.server.scratch import without_folder

Named = TypeVar("Named", Neighbour, Sample, Suspect)

ARCHIVES = {
    "application/zip": "zip",
    "application/x-zip-compressed": "zip",
    "application/x-tar": "tar",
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


@contextmanager
def as_pictures(uploads: list[Upload]) -> Iterator[list[bytes]]:
    """Bare bytes are one picture each, where a named file may be a video of any length."""
    try:
        yield [upload.content for upload in uploads]
    except BadImage as error:
        named = re.sub(r"^image (\d+)", lambda found: uploads[int(found[1])].name, str(error))
        raise type(error)(named) from error


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def is_archive(request: Request) -> bool:
    return media_type(request) in ARCHIVES


async def read_images(request: Request, name: str | None = None) -> list[Upload]:
    """The files of a multipart form, or else the body, whatever type it claims to have."""
    if media_type(request) == "multipart/form-data":
        uploads = await _read_form(request)
    else:
        body = await request.body()
        uploads = [Upload(body, name or "image 0")] if body else []
        _refuse_misplaced(body)
    if not uploads:
        raise InputError("Send an image's bytes as the body, or images as a multipart form.")
    return uploads


def _refuse_misplaced(body: bytes) -> None:
    if body[:256].isascii() and _BASE64.search(body[:256]):
        raise InputError(
            "The body is base64 text. Send the image file's own bytes, as in "
            '`curl --data-binary @photo.jpg`, or send {"inputs": "BASE64"} to /hf.'
        )
    if kind := archive_kind(body):
        raise InputError(f"Only /learn takes a {kind}, with Content-Type {_TYPES[kind]}.")


def as_sent(images: Iterable[Named]) -> list[Named]:
    return [replace(each, path=each.path and without_folder(each.path)) for each in images]


def archive_kind(content: bytes) -> str | None:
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
