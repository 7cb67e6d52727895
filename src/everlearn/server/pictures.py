"""Images as upright JPEGs, because browsers cannot show every format that the model reads."""

import io
from contextlib import suppress
from pathlib import Path

from starlette.exceptions import HTTPException

from everlearn.classifier.reading import Box, as_box
from everlearn.core.errors import EverlearnError
from everlearn.live.review import digests, picture
from everlearn.server import limits
from everlearn.server.service import Service
from everlearn.store.review import Entry

THUMBNAIL, LARGE = 256, 1280


def jpeg(service: Service, content: bytes, side: int, crop: Box | None = None) -> bytes:
    """The part that the model reads: `crop`, or else its own."""
    info = service.facts().info
    settings = info.get("settings", {})
    box = as_box(crop or settings.get("data.crop"))
    image = picture(content, side, box, settings.get("data.white_level"))
    image.info = {}  # or the original's comment would be copied
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def of_kept(service: Service, entry: Entry, side: int) -> bytes:
    file = service.review.file
    if side == THUMBNAIL and (stored := file.picture(entry.digest, "thumbnail")):
        return stored
    made = jpeg(service, service.listing.content(entry), side, entry.crop)
    if side == THUMBNAIL and not service.read_only:
        with suppress(EverlearnError):
            file.add_thumbnail(entry.digest, made)
    return made


def of_taught(service: Service, id: str, thumbnail: bytes) -> bytes:
    """From Review's copy, or from the file if it still is that image. Else it is the thumbnail."""
    with suppress(EverlearnError, OSError, HTTPException, ValueError):
        for entry in service.review.entries():
            if id in (entry.digest[:8].hex(), entry.file_digest[:8].hex()):
                return of_kept(service, service.listing.find([entry.id])[0], LARGE)
        for path in {Path(each.path or "") for each in service.full().samples() if each.id == id}:
            if path.is_absolute() and path.is_file() and path.stat().st_size <= limits.IMAGE_BYTES:
                content = path.read_bytes()
                if digests(content, None)[1][:8].hex() == id:
                    return jpeg(service, content, LARGE)
    return thumbnail
