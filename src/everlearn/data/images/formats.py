"""Encoded bytes to a picture. Only the listed formats: other decoders start outside programs."""

import io
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import IO, Any

import numpy as np
from PIL import Image

from everlearn.data.images import repair, tiff
from everlearn.data.images.colour import stated_codes
from everlearn.data.images.levels import HighBitImage
from everlearn.data.images.limits import (
    MAX_JPEG_PIXELS,
    MAX_PIXELS,
    BadImage,
    check_memory,
    check_size,
    load,
)
from everlearn.data.images.orientation import orientation_of

FORMATS = "JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF or HEIC"
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".hif"),
)
_PLUGINS = ("Jpeg", "Png", "Bmp", "Gif", "WebP")

Picture = Image.Image | HighBitImage


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_image(start: bytes) -> bool:
    """By the first 64 bytes of a file."""
    with suppress(BadImage):
        return start.startswith(tiff.MAGIC) or bool(_decoder(start))
    return False


def read(content: bytes, at_least: int | None, notes: list[str]) -> Picture:
    """The file's first picture."""
    if content.startswith(tiff.MAGIC):
        pages = tiff.Tiff(io.BytesIO(content))
        notes += pages.notes
        if len(pages) > 1:
            notes.append("has several pages, and only the first is used")
        return pages.picture(0)
    try:
        return _load(content, at_least, notes)
    except BadImage:
        raise
    except (OSError, ValueError, SyntaxError):
        with suppress(OSError, ValueError, SyntaxError):
            if content.startswith(b"\x89PNG"):
                return _load(repair.png_without_metadata(content), at_least, notes)
            if content.startswith(b"\xff\xd8"):
                one, other = (_load(c, at_least, []) for c in repair.jpeg_with_two_endings(content))
                if np.array_equal(np.asarray(one), np.asarray(other)):
                    return one
        raise


def open_unread(file: IO[bytes]) -> Any:
    """A Pillow image of which only the header has been read."""
    start = file.read(64)
    file.seek(0)
    try:
        return _decoder(start)(file)
    except OSError:
        if start[8:12] == b"WEBP":  # whose decoder takes its memory before it tells the size
            check_memory(*_webp_size(start))
        raise


def _webp_size(start: bytes) -> tuple[int, int]:
    """From any of the format's three headers, to within a pixel."""
    at, bits, step = {b"X": (24, 24, 24), b"L": (21, 14, 14)}.get(start[15:16], (26, 14, 16))
    sides = int.from_bytes(start[at : at + 6], "little")
    return sides % 2**bits + 1, (sides >> step) % 2**bits + 1


def _load(content: bytes, at_least: int | None, notes: list[str]) -> Picture:
    image = open_unread(io.BytesIO(content))
    if image.format in ("JPEG", "MPO"):
        check_size(image.width, image.height, MAX_JPEG_PIXELS)
        if image.width * image.height > MAX_PIXELS:
            at_least = min(at_least or image.width, min(image.size) // 2)
        if at_least:
            image.draft(None, (at_least, at_least))
    check_size(*image.size)
    if image.format in ("GIF", "PNG", "WEBP") and _is_animated(image):
        notes.append("is an animation, and only its first frame is used. Give --fps for more")
    load(image)
    if image.format in ("PNG", "HEIF", "AVIF") and (codes := stated_codes(content)):
        image.info["colour_codes"] = codes
    if image.format == "PNG" and content[24:26] == b"\x10\x02":
        values = np.asarray(image).astype(np.uint16) << 8 | _low_bytes(content)
        return HighBitImage(values, orientation=orientation_of(image), info=image.info)
    # libheif turns a picture by the container's own boxes alone, and hides the EXIF tag.
    if (turn := image.info.get("original_orientation")) and not _has_turn_box(content):
        image.getexif()[0x0112] = turn
    return image


def _low_bytes(png: bytes) -> np.ndarray:
    """Pillow keeps the first byte of each 16-bit colour, so it is told the other byte order."""
    image = open_unread(io.BytesIO(png))
    image.tile = [tile._replace(args="RGB;16L") for tile in image.tile]
    return np.asarray(image)


def _is_animated(image: Any) -> bool:
    try:
        return bool(image.is_animated)
    except Exception:  # damage after the first frame
        return False


def _has_turn_box(content: bytes) -> bool:
    return b"\x09irot" in content or b"\x09imir" in content


def _decoder(start: bytes) -> Callable[..., Image.Image]:
    if start[4:8] == b"ftyp":
        if b"avif" in start or b"avis" in start:
            return import_module("PIL.AvifImagePlugin").AvifImageFile
        if start[8:11] in (b"hei", b"hev", b"mif", b"msf"):
            try:
                return import_module("pillow_heif").HeifImageFile
            except ImportError:  # some remove it because of its licence
                raise BadImage(
                    "reading HEIC needs one more package: pip install pillow-heif"
                ) from None
    for name in _PLUGINS:
        import_module(f"PIL.{name}ImagePlugin")  # importing registers it
        open_image, accepts = Image.OPEN[name.upper()]
        if accepts and accepts(start):
            return open_image
    raise BadImage(f"not a {FORMATS} image" if start else "the file is empty")
