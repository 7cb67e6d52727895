"""What one image may be at most. Each limit is checked before any pixel is decoded."""

import numpy as np
from PIL import Image

from everlearn.core.errors import InputError, OutOfMemory
from everlearn.core.text import printable

MAX_PIXELS = 120_000_000
MAX_JPEG_PIXELS = 250_000_000  # a JPEG can be decoded at a fraction of its size
MAX_SIDE = 65_535
MAX_BYTES = 512 * 2**20

_WORKING_BYTES = 16  # for each pixel, while it is decoded


class BadImage(InputError):
    """One image cannot be used. Readers of many images skip it and name it."""


class TooBright(InputError):
    """An image's values pass the white level. The setting is wrong, so it is not skipped."""


def out_of_memory(name: str) -> OutOfMemory:
    return OutOfMemory(
        f"Ran out of memory while reading {printable(name)}. Free some, or give smaller images."
    )


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise BadImage(f"the file is over the limit of {MAX_BYTES >> 20} MiB for one image")


def check_size(width: int, height: int, most: int = MAX_PIXELS) -> None:
    size = f"{width} x {height} pixels"
    if width * height > most:
        raise BadImage(f"{size} is over the limit of {most // 10**6} megapixels")
    if max(width, height) > MAX_SIDE:
        raise BadImage(f"{size} is over the limit of {MAX_SIDE:,} pixels for one side")
    if width * height == 0:
        raise BadImage("the image has no pixels")


def check_memory(width: int, height: int) -> None:
    """Raises MemoryError. Some decoders report a lack of memory as damage, so this tells which."""
    check_size(width, height)
    np.empty((height, width, _WORKING_BYTES), np.uint8)


def load(image: Image.Image) -> None:
    try:
        image.load()
    except Exception:
        check_memory(*image.size)
        raise
