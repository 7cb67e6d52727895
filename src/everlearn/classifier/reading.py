"""Items to digests and to batches of pixels, on other threads. Damaged images are set aside."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from everlearn.core.progress import progress_bar
from everlearn.core.text import printable
from everlearn.data.images import BadImage
from everlearn.data.sources import Item, find_images

DIGEST_BYTES = 16

_PIXELS_AT_ONCE = 8 * 224 * 224
_THREADS = min(8, os.cpu_count() or 1)
_READ_AHEAD = 64

T = TypeVar("T")


def warn(message: str) -> None:
    logging.getLogger("everlearn").warning("%s", printable(message))


class Skipped:
    """Names each image that cannot be read, or stops at the first if `strict`."""

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.items: set[Item] = set()
        self.reasons: list[str] = []

    def add(self, item: Item, error: BadImage) -> None:
        if self.strict:
            raise error
        self.items.add(item)
        self.reasons.append(str(error))
        warn(f"Skipped {error}")


def unlabelled(images: Any) -> list[Item]:
    """The images in files, folders, archives, lists and Python data, whatever their labels."""
    notes: list[str] = []
    items = find_images(images, notes)
    for note in notes:
        warn(note)
    return items


def digests(items: Sequence[Item], skipped: Skipped) -> list[tuple[bytes, Item]]:
    found = _each(items, lambda item: item.digest()[:DIGEST_BYTES], skipped, "Reading")
    return [(digest, items[index]) for index, digest in found]


def pixel_batches(
    items: Sequence[Item], size: int, skipped: Skipped, title: str
) -> Iterator[tuple[list[int], Tensor]]:
    """Positions in `items`, and those images as uint8 (N, 3, size, size)."""
    at_once = min(64, max(1, _PIXELS_AT_ONCE // size**2))
    rows: list[int] = []
    images: list[Tensor] = []
    for row, image in _each(items, lambda item: pixels(item, size), skipped, title):
        rows.append(row)
        images.append(image)
        if len(rows) == at_once:
            yield rows, torch.stack(images)
            rows, images = [], []
    if rows:
        yield rows, torch.stack(images)


def pixels(item: Item, size: int) -> Tensor:
    """The whole image, squeezed into a square by the resize that an exported model also does."""
    image = item.open(at_least=2 * size).resize((size, size), Image.Resampling.BICUBIC)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def _each(
    items: Sequence[Item], read: Callable[[Item], T], skipped: Skipped, title: str
) -> Iterator[tuple[int, T]]:
    pool = ThreadPoolExecutor(_THREADS)
    ahead: deque[Future[T]] = deque(pool.submit(read, item) for item in items[:_READ_AHEAD])
    try:
        with progress_bar(title, len(items)) as update:
            for index in range(len(items)):
                if index + _READ_AHEAD < len(items):
                    ahead.append(pool.submit(read, items[index + _READ_AHEAD]))
                try:
                    value = ahead.popleft().result()
                except BadImage as error:
                    skipped.add(items[index], error)
                else:
                    yield index, value
                update(advance=1)
    finally:
        pool.shutdown(cancel_futures=True)
