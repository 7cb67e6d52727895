"""Any ordinary picture to upright 8-bit RGB: what the user sees is what the model sees."""

import io
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from everlearn.core.errors import InputError

MAX_PIXELS = 120_000_000
MAX_BYTES = 512 * 2**20
FORMATS = "JPEG, PNG, WebP, TIFF, BMP, GIF or HEIC"
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".heic", ".heif", ".hif"),
)

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A caller's PIL image may still be unread, and two threads must not read it at once.
_callers_image = threading.Lock()


class BadImage(InputError):
    """One image cannot be used. Readers of many images skip it and name it."""


def decode(data: Any, at_least: int | None = None) -> Image.Image:
    """Encoded bytes, a path, a PIL image, an array or a tensor as an upright RGB image.

    With `at_least`, a large JPEG may come back smaller, both sides still that long or longer.
    """
    try:
        if isinstance(data, Image.Image):
            _check_size(*data.size)
            with _callers_image:
                data.load()
            return _as_seen(data)
        if isinstance(data, bytes | bytearray | memoryview):
            check_bytes(len(data))
            return _read(io.BytesIO(data), at_least)
        if isinstance(data, str | Path):
            check_bytes(Path(data).stat().st_size)
            with Path(data).open("rb") as file:
                return _read(file, at_least)
        return _to_rgb(_from_array(data))
    except BadImage:
        raise
    except Exception as error:  # decoders raise nearly every kind of error on damaged input
        reason = getattr(error, "strerror", None) or f"the image is damaged ({str(error).strip()})"
        raise BadImage(reason) from error


def to_pixels(image: Image.Image, size: int) -> np.ndarray:
    """An RGB image as uint8 (3, size, size). The aspect ratio is not kept."""
    if image.size != (size, size):
        image = image.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3.0)
    return np.asarray(image).transpose(2, 0, 1).copy()


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise BadImage(f"the file is over the limit of {MAX_BYTES >> 20} MiB for one image")


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadImage(
            f"{width} x {height} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels"
        )
    if width * height == 0:
        raise BadImage("the image has no pixels")


def _read(file: IO[bytes], at_least: int | None) -> Image.Image:
    start = file.read(16)
    file.seek(0)
    image = _decoder(start)(file)
    _check_size(*image.size)
    if at_least and image.format in ("JPEG", "MPO"):
        image.draft(None, (at_least, at_least))
    image.load()
    return _as_seen(image)


def _decoder(start: bytes) -> Callable[..., Image.Image]:
    """Only the listed formats: some of Pillow's other decoders start outside programs."""
    for open_image, accepts in _pillow_decoders():
        if accepts(start):
            return open_image
    if start[4:8] == b"ftyp" and start[8:11] in (b"hei", b"hev", b"mif", b"msf"):
        from pillow_heif import HeifImageFile

        return HeifImageFile
    raise BadImage(f"not a {FORMATS} image" if start else "the file is empty")


@cache
def _pillow_decoders() -> list[Any]:
    from PIL import TiffImagePlugin, WebPImagePlugin  # noqa: F401 (importing registers them)

    Image.preinit()
    return [Image.OPEN[name] for name in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")]


def _as_seen(image: Image.Image) -> Image.Image:
    try:
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show a picture whose metadata is damaged, so we do too
        turn = None
    image = _to_rgb(image)
    if turn is not None:
        image = image.transpose(turn)
        image.info = {}  # or decoding the result would turn it again
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255, not scale them
        image = Image.fromarray(_to_bytes(np.asarray(image)))
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _through_profile(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _through_profile(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    profile, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    try:
        return ImageCms.profileToProfile(image, profile, screen, outputMode="RGB") or image
    except ImageCms.PyCMSError:
        return image


def _from_array(data: Any) -> Image.Image:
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
    _check_size(array.shape[1], array.shape[0])
    return Image.fromarray(_to_bytes(array[:, :, 0] if array.shape[2:] == (1,) else array))


def _to_bytes(array: np.ndarray) -> np.ndarray:
    """Scale 16-bit, 0-to-1 and 0-to-255 values to uint8."""
    if array.dtype == np.uint8:
        return array
    low, high, kind = float(array.min()), float(array.max()), array.dtype.kind
    if not (low >= -0.1 and high <= (256 if kind == "f" else 65535)):  # resizing may overshoot
        raise BadImage(
            f"its values run from {low:.3g} to {high:.3g}; "
            "give pixels from 0 to 1 or from 0 to 255, not normalised ones"
        )
    if kind == "b" or (kind == "f" and high <= 1.5):
        white = 1
    elif kind != "f" and (high > 255 or (kind == "u" and array.itemsize == 2)):
        white = 65535
    else:
        white = 255
    return np.rint(array.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)
