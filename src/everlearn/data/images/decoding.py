"""Bytes, paths, PIL images, arrays and tensors to upright 8-bit RGB."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from everlearn.core.errors import EverlearnError
from everlearn.data.images import formats, tiff
from everlearn.data.images.colour import to_srgb
from everlearn.data.images.formats import Picture
from everlearn.data.images.levels import NEARLY_BLACK, HighBitImage
from everlearn.data.images.limits import BadImage, check_bytes, check_size, load, out_of_memory
from everlearn.data.images.orientation import orientation_of, upright

_DARKEST = 8
_READ_LIKE_FILES = ("JPEG", "MPO", "PNG", "TIFF", "HEIF")
# A caller's PIL image may still be unread, and two threads must not read it at once.
_callers_image = threading.Lock()


def decode(
    data: Any,
    at_least: int | None = None,
    white: float | None = None,
    notes: list[str] | None = None,
) -> Image.Image:
    """Encoded bytes, a path, a PIL image, an array or a tensor as an upright RGB image.

    With `at_least`, a large JPEG may come back smaller, both sides still that long or longer.
    `white` is the value that stands for white in a high-bit image that does not state its own.
    `notes` collects what the user should know, as sentences that lack their subject.
    """
    notes = [] if notes is None else notes
    with _as_bad_image():
        picture = _picture(data, at_least, notes)
        if isinstance(picture, HighBitImage):
            image = Image.fromarray(picture.to_uint8(white, notes))
            return upright(to_srgb(image, picture.info), picture.orientation)
        image = upright(to_srgb(picture, picture.info), orientation_of(picture))
        if isinstance(data, bytes) and _is_nearly_black(image):
            notes.append(NEARLY_BLACK)
        return image


def fitting_white(data: Any) -> float | None:
    """The white level that suits an image. None if it has 8 bits or states its own."""
    with _as_bad_image():
        picture = _picture(data, 1, [])
        if isinstance(picture, HighBitImage) and not picture.declared:
            return picture.fitting_white
        return None


def detached(data: Any) -> np.ndarray | HighBitImage:
    """An image in memory, in a form that pickles without the batch that it is part of."""
    with _as_bad_image():
        picture = _picture(data, None, [])
    return picture if isinstance(picture, HighBitImage) else np.asarray(decode(picture))


def to_pixels(image: Image.Image, size: int) -> np.ndarray:
    """An RGB image as uint8 (3, size, size). The aspect ratio is not kept."""
    if image.size != (size, size):
        image = image.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3.0)
    return np.asarray(image).transpose(2, 0, 1).copy()


@contextmanager
def _as_bad_image() -> Iterator[None]:
    try:
        yield
    except EverlearnError:
        raise
    except MemoryError as error:
        raise out_of_memory("an image") from error
    except Exception as error:  # decoders raise nearly every kind of error on damaged input
        reason = getattr(error, "strerror", None) or f"the image is damaged ({str(error).strip()})"
        raise BadImage(reason) from error


def _picture(data: Any, at_least: int | None, notes: list[str]) -> Picture:
    if isinstance(data, str | Path):
        check_bytes(Path(data).stat().st_size)
        data = Path(data).read_bytes()
    if isinstance(data, bytes | bytearray | memoryview):
        check_bytes(len(data))
        picture = formats.read(bytes(data), at_least, notes)
    elif isinstance(data, Image.Image):
        picture = _from_callers_image(data, notes)
    else:
        picture = data if isinstance(data, HighBitImage) else _from_array(data)
    if isinstance(picture, Image.Image) and (grey := tiff.from_pillow(picture)):
        # Pillow would clip these to 255, not scale them. It has turned a TIFF already.
        orientation = 1 if picture.format == "TIFF" else orientation_of(picture)
        return replace(grey, orientation=orientation, info=picture.info)
    return picture


def _from_callers_image(image: Any, notes: list[str]) -> Picture:
    with _callers_image:
        file: Any = getattr(image, "fp", None)
        unread = file and (image.tile or image.format == "HEIF") and not image.decoderconfig
        if not unread or image.tell() or image.format not in _READ_LIKE_FILES:
            check_size(*image.size)
            load(image)
            return image
        position = file.tell()
        check_bytes(file.seek(0, io.SEEK_END) or 0)
        file.seek(0)
        content = file.read()
        file.seek(position)
    return formats.read(content, None, notes)


def _is_nearly_black(image: Image.Image) -> bool:
    """Such as a mask of zeros and ones. One bright pixel in the middle settles most images."""
    middle: Any = image.getpixel((image.width // 2, image.height // 2))
    return max(middle) <= _DARKEST and 0 < np.max(image.getextrema()) <= _DARKEST


def _from_array(data: Any) -> Picture:
    is_tensor = hasattr(data, "detach")
    if is_tensor:
        data = data.detach().cpu()
        data = (data.float() if data.is_floating_point() else data).numpy()
    array = np.asarray(data)
    if array.dtype.kind not in "buif":
        raise BadImage(f"expected a path, a PIL image or an array, not {type(data).__name__}")
    first, last = (array.ndim == 3 and array.shape[axis] in (1, 3, 4) for axis in (0, -1))
    if array.ndim != 2 and not first and not last:
        raise BadImage(f"an array of shape {array.shape} is not one image with 1, 3 or 4 channels")
    if first and (is_tensor or not last):
        array = array.transpose(1, 2, 0)
    check_size(array.shape[1], array.shape[0])
    array = array[:, :, 0] if array.shape[2:] == (1,) else array
    if array.dtype.kind == "b":
        array = array * np.uint8(255)
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    low, high, is_float = float(array.min()), float(array.max()), array.dtype.kind == "f"
    if not (low >= -0.1 and high <= (256 if is_float else 65535)):  # resizing may overshoot
        raise BadImage(
            f"its values run from {low:.3g} to {high:.3g}; "
            "give pixels from 0 to 1 or from 0 to 255, not normalised ones"
        )
    picture = HighBitImage(array)
    # Floats and small integers are ordinary pictures in a wider type, whatever the model's scale.
    if is_float or (high <= 255 and array.dtype != np.uint16):
        return HighBitImage(array, (0, picture.usual_white))
    return picture
