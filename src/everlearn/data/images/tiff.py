"""TIFF files: their pages, and the tags that say what their values mean."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

import numpy as np
from PIL import Image

from everlearn.data.images.levels import HighBitImage
from everlearn.data.images.limits import MAX_PIXELS, BadImage, check_size, load

MAX_PAGES = 10_000
MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _DESCRIPTION, _ORIENTATION = 254, 258, 262, 270, 274
_MAX_VALUE, _SAMPLE_FORMAT, _SIGNED_MIN_VALUE, _SIGNED_MAX_VALUE = 281, 339, 340, 341
_SAMPLES, _EXTRA_SAMPLES, _PROFILE = 277, 338, 34675
_THUMBNAIL_OR_MASK = 0b101
_BIG_ENDIAN_BIGTIFF = MAGIC[3]  # which Pillow takes for a small TIFF


class Tiff:
    """Pillow decodes the pages, except for the kinds that it would refuse or misread."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.pillow = file, None
        from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

        file.seek(0)
        header = file.read(8)
        start = b"II+\0" + header[4:] + file.read(8) if b"+" in header[2:4] else header
        tags = ImageFileDirectory_v2(start, prefix=header[:2])
        self.offsets: dict[int, int] = {}  # where each page starts, and its number
        self.pages: list[int] = []  # without thumbnails and masks
        description, self.bands = "", 1
        while tags.next and tags.next not in self.offsets:
            if len(self.offsets) == MAX_PAGES:
                raise BadImage(f"it is over the limit of {MAX_PAGES:,} pages")
            number = self.offsets[tags.next] = len(self.offsets)
            file.seek(tags.next)
            tags.load(file)
            description = description or str(tags.get(_DESCRIPTION, ""))
            if len(tags) and not _first(tags, _SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
                self.pages.append(number)
                self.bands = max(self.bands, _bands(tags))
        self.pages = self.pages or [0]
        # ImageJ and OME-TIFF store each colour channel as a page.
        stated = re.search(r'(?m)^channels=([1-9]\d?)$|SizeC="([1-9]\d?)"', description)
        channels = int(stated[1] or stated[2]) if stated else 1
        in_order = "SizeC" not in description or "XYC" in description or channels == len(self.pages)
        file.seek(0)
        if self.bands <= 4 and not header.startswith(_BIG_ENDIAN_BIGTIFF):
            with suppress(SyntaxError):
                self.pillow = TiffImageFile(file)
        is_grey = self.bands == 1
        self.channels = channels if is_grey and in_order and not len(self.pages) % channels else 1

    def __len__(self) -> int:
        return len(self.pages) // self.channels

    @property
    def notes(self) -> list[str]:
        count = max(self.channels, self.bands)
        return [f"has {count} channels, and only the first three are used"] if count > 3 else []

    def picture(self, index: int) -> Image.Image | HighBitImage:
        pages = self.pages[index * self.channels : (index + 1) * self.channels][:3]
        first, *others = map(self._page, pages)
        if not others:
            return first
        planes = [
            p.values if isinstance(p, HighBitImage) else np.asarray(p) for p in (first, *others)
        ]
        values = np.dstack([*planes, np.zeros_like(planes[0])][:3])
        if isinstance(first, HighBitImage):
            return replace(first, values=values)
        return Image.fromarray(values)

    def _page(self, number: int) -> Image.Image | HighBitImage:
        image = self.pillow
        try:
            if image is not None:
                image.seek(number)
        except SyntaxError:
            image = None
        if image is None:
            return self._with_tifffile(number)
        check_size(*image.size)
        tags = image.tag_v2
        wide_colour = image.mode in ("RGB", "RGBA") and _first(tags, _BITS, 8) > 8
        drops_bands = _first(tags, _PHOTOMETRIC, 1) < 2 and _bands(tags) > 1
        swaps_bytes = image.mode in ("I", "F") and image.use_load_libtiff and tags.prefix == b"MM"
        if drops_bands or swaps_bytes:
            return self._with_tifffile(number)
        if wide_colour:
            with suppress(BadImage):
                return self._with_tifffile(number)
        load(image)
        if wide_colour:
            return _tagged(np.asarray(image).astype(np.uint16) * 257, tags)
        return from_pillow(image) or image.copy()

    def _with_tifffile(self, number: int) -> Image.Image | HighBitImage:
        import tifffile

        self.file.seek(0)
        with tifffile.TiffFile(self.file, name="image.tif") as file:
            page = file.pages[number].aspage()
            check_size(page.imagewidth, page.imagelength)
            tags = {
                tag.code: tag.value
                for tag in page.tags
                if tag.count <= 1024 or tag.code == _PROFILE
            }
            if page.size > 4 * MAX_PIXELS:
                raise BadImage(f"it is over the limit of {4 * MAX_PIXELS:,} values in all channels")
            if page.imagedepth > 1 or page.photometric > 2:
                raise BadImage("it is not a grey or RGB picture. Export one from it")
            if page.compression not in tifffile.TIFF.DECOMPRESSORS:
                raise BadImage("this kind of TIFF needs one more package: pip install imagecodecs")
            values = page.asarray(maxworkers=1)
            values = np.moveaxis(values, 0, -1) if page.axes.startswith("S") else values
        if values.ndim == 3:
            values = _as_colours(values, _bands(tags))
        return replace(_tagged(values, tags), orientation=int(_first(tags, _ORIENTATION, 1)))


def from_pillow(image: Image.Image) -> HighBitImage | None:
    """A loaded image's values, if it is one of Pillow's high-bit grey kinds."""
    if not image.mode.startswith(("I", "F")):
        return None
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode == "I" and _first(tags, _BITS, 0) == 32 and _first(tags, _SAMPLE_FORMAT, 1) == 1:
        values = values.view(np.uint32)  # Pillow takes them for signed
    return _tagged(values, tags)


def _bands(tags: Mapping[int, Any]) -> int:
    """A page's channels without its opacity. A satellite's fourth channel is infrared."""
    samples = int(_first(tags, _SAMPLES, 1))
    if _first(tags, _PHOTOMETRIC, 1) > 2:  # a palette, CMYK or another colour space
        return min(samples, 3)
    is_opacity = samples in (2, 4) and _first(tags, _EXTRA_SAMPLES, 2) in (1, 2)
    return samples - is_opacity


def _as_colours(values: np.ndarray, bands: int) -> np.ndarray:
    """RGB, and then any opacity."""
    if bands == 1:
        return values[..., [0, 0, 0, 1]]
    if bands == 2:
        return np.dstack([values, np.zeros_like(values[..., 0])])
    return values if bands == 3 else values[..., :3]


def _tagged(values: np.ndarray, tags: Mapping[int, Any]) -> HighBitImage:
    bits = _first(tags, _BITS, 16)
    black = min(_first(tags, _SIGNED_MIN_VALUE, 0), 0)
    white = _first(tags, _SIGNED_MAX_VALUE, 0) or _first(tags, _MAX_VALUE, 0)
    # Some programs note each image's own brightest value there, which says nothing of the scale.
    is_scale = white in (1, 255, 1023, 4095, 16383) or white > np.nanmax(values)
    if not is_scale or white >= 65535 or (white == 1 and values.dtype.kind != "f"):
        black, white = 0, 0
    if not white and bits < 16 and values.dtype.kind == "u":
        white = 2**bits - 1
    declared = (float(black), float(white)) if white > black else None
    inverted = _first(tags, _PHOTOMETRIC, 1) == 0
    return HighBitImage(values, declared, inverted, info={"icc_profile": tags.get(_PROFILE)})


def _first(tags: Mapping[int, Any], tag: int, default: int) -> Any:
    value = tags.get(tag, default)
    value = value[0] if isinstance(value, tuple) and value else value
    return value if isinstance(value, int | float) else default
