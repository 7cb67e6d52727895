"""Items to digests and to batches of pixels, on other threads."""

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from PIL import Image

from everlearn.core.cores import available_cores
from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.core.progress import progress_bar
from everlearn.data.images import BadImage
from everlearn.data.items import Item, Source
from everlearn.data.readers.in_memory import as_images, image_item, is_path
from everlearn.data.sources import find_images, open_source

DIGEST_BYTES = 16

_PIXELS_AT_ONCE = 32 * 224 * 224
_MOST_THREADS = 8
_READ_AHEAD = 64

T = TypeVar("T")
Box = tuple[float, ...]
"""Left, top, right and bottom: fractions of the image if none is above 1, otherwise pixels."""
Progress = Callable[[int, int], object]
"""Is told how many images are done, and how many there are."""


def as_box(crop: Any) -> Box | None:
    """Four numbers, or text with commas between them. The whole image is None."""
    if crop is None:
        return None
    try:
        box = tuple(float(edge) for edge in (crop.split(",") if isinstance(crop, str) else crop))
    except (TypeError, ValueError):
        box = ()
    if not (len(box) == 4 and 0 <= box[0] < box[2] and 0 <= box[1] < box[3]):
        raise InputError("A crop needs left, top, right and bottom, as in 0.25,0,0.75,1.")
    if max(box) > 1 and any(edge % 1 for edge in box):
        raise InputError("A crop needs four fractions from 0 to 1, or whole numbers of pixels.")
    return None if box == (0, 0, 1, 1) else box


def box_text(box: Box | None) -> str:
    return ",".join(f"{edge:g}" for edge in box or (0, 0, 1, 1))


@dataclass(frozen=True)
class Framing:
    """How an image becomes the square that a model reads."""

    size: int
    crop: Box | None = None
    white: float | None = None
    detail: int | None = None
    """An inspecting model also reads the image with the area of a square of this side."""

    @property
    def key(self) -> str:
        detail = [self.detail] if self.detail else []
        return json.dumps([self.size, self.crop, self.white, *detail])

    def within(self, crop: Any) -> Self:
        """With this region in place of its own crop, unless `crop` is None."""
        return self if crop is None else replace(self, crop=as_box(crop))

    def digest(self, file: bytes, crop: Any) -> bytes:
        """What an image is known by. Each region but the model's own crop is a separate image."""
        region = self.within(crop).crop
        if region == self.crop:
            return file
        return hashlib.sha256(file + json.dumps(region).encode()).digest()[:DIGEST_BYTES]

    def region(self, item: Item, at_least: int | None = None) -> Image.Image:
        if self.crop is None:
            return item.open(at_least, self.white)
        image = item.open(white=self.white)
        left, top, right, bottom = box = self.box(*image.size)
        if not (left < right <= image.width and top < bottom <= image.height):
            raise BadImage(
                f"{item.name}: the crop, {list(self.crop)}, does not fit an image of "
                f"{image.width} x {image.height} pixels"
            )
        return image.crop(box)

    def box(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The region in pixels."""
        crop = self.crop or (0, 0, 1, 1)
        sides = (width, height) * 2 if max(crop) <= 1 else (1,) * 4
        left, top, right, bottom = (round(e * side) for e, side in zip(crop, sides, strict=True))
        return left, top, right, bottom

    def pixels(self, item: Item) -> np.ndarray:
        return self.square(self.decoded(item))

    def decoded(self, item: Item) -> Image.Image:
        return self.region(item, at_least=2 * max(self.size, self.detail or 0))

    def square(self, region: Image.Image) -> np.ndarray:
        """uint8 (3, size, size), squeezed by the resize that an exported model also does."""
        square = region.resize((self.size, self.size), Image.Resampling.BICUBIC)
        return np.asarray(square).transpose(2, 0, 1)


class Reader:
    """Names and skips each image that cannot be read, or stops at the first if `strict`."""

    def __init__(self, strict: bool = False, progress: Progress | None = None) -> None:
        self.strict, self.progress = strict, progress
        self.skipped: dict[Item, str] = {}

    @property
    def reasons(self) -> list[str]:
        return list(self.skipped.values())

    def digests(self, items: Sequence[Item]) -> list[tuple[bytes, Item]]:
        found = self.each(items, lambda item: item.digest()[:DIGEST_BYTES], "Reading")
        return [(digest, items[row]) for row, digest in found]

    def batches(
        self, items: Sequence[Item], framing: Framing, title: str
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """Positions in `items`, and those images as uint8 (N, 3, size, size)."""
        at_once = min(64, max(1, _PIXELS_AT_ONCE // framing.size**2))
        batch: dict[int, np.ndarray] = {}
        for row, image in self.each(items, framing.pixels, title):
            batch[row] = image
            if len(batch) == at_once:
                yield list(batch), np.ascontiguousarray(list(batch.values()))
                batch = {}
                self.report(row + 1, len(items))
        if batch:
            yield list(batch), np.ascontiguousarray(list(batch.values()))
        self.report(len(items), len(items))

    def each(
        self, items: Sequence[Item], read: Callable[[Item], T], title: str
    ) -> Iterator[tuple[int, T]]:
        """Reading runs only a little ahead, or decoded images would pile up before the encoder."""
        pool = ThreadPoolExecutor(min(_MOST_THREADS, available_cores()))
        ahead = deque(pool.submit(read, item) for item in items[:_READ_AHEAD])
        try:
            with progress_bar(title, len(items)) as update:
                for row in range(len(items)):
                    if row + _READ_AHEAD < len(items):
                        ahead.append(pool.submit(read, items[row + _READ_AHEAD]))
                    try:
                        value = ahead.popleft().result()
                    except BadImage as error:
                        self._skip(items[row], error)
                    else:
                        yield row, value
                    update(advance=1)
        finally:
            pool.shutdown(cancel_futures=True)

    def report(self, done: int, total: int) -> None:
        if self.progress is not None and total:
            self.progress(done, total)

    def _skip(self, item: Item, error: BadImage) -> None:
        if self.strict:
            raise error
        self.skipped[item] = str(error)
        warn(f"Skipped {error}")


def labelled(source: Any, labels: Any, **options: Any) -> list[Source]:
    """One source, a list of paths to sources, or images with `labels`."""
    several = labels is None and isinstance(source, list | tuple) and source
    parts = source if several and all(map(is_path, source)) else [source]
    sources = [open_source(part, labels, **options) for part in parts]
    for note in dict.fromkeys(note for each in sources for note in each.warnings):
        warn(note)
    return sources


def unlabelled(images: Any, **options: Any) -> list[Item]:
    """The images in files, folders, archives, lists and Python data, whatever their labels."""
    notes: list[str] = []
    items = find_images(images, notes, **options)
    for note in notes:
        warn(note)
    return items


def one_each(images: Any, strict: bool, fps: float | None) -> list[Item | None]:
    """An item for each entry, or None for one that is missing or holds no image."""
    unlabelled([], fps=fps)  # refuses a bad fps, which is no entry's fault
    items: list[Item | None] = []
    for index, entry in enumerate(as_images(images)):
        image = entry[0] if isinstance(entry, tuple) and entry else entry  # (image, label)
        try:
            found = unlabelled([image if is_path(image) else image_item(image, index)], fps=fps)
        except InputError as error:
            if strict:
                raise
            warn(f"Skipped entry {index}. {error}")
            found = []
        if len(found) > 1:
            raise InputError(
                f"aligned=True needs one image in each entry, but entry {index} has "
                f"{len(found):,}, starting with {found[0].name}. Predict it without aligned."
            )
        items.append(found[0] if found else None)
    return items
