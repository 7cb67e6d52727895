"""Decode the images of a source into a cache file."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from everlearn.core.errors import InputError
from everlearn.core.progress import progress_bar
from everlearn.core.text import printable
from everlearn.data.cache.file import Index
from everlearn.data.cache.splits import Keep, dataset_of
from everlearn.data.images import BadImage, to_pixels
from everlearn.data.items import Item, Source, choose_white, some

DEFAULT_SIZE = 128
# A source up to this size is decoded whole, so that all runs on it share one file.
SMALL_BYTES = 320 * 2**20
_CHUNK_BYTES = 32 * 2**20


class _SizesDiffer(Exception):
    pass


class Builder:
    def __init__(
        self,
        source: Source,
        size: int | None,
        strict: bool,
        domains: bool,
        white: float | None,
        keep: Keep | None,
    ) -> None:
        self.source, self.strict, self.domains, self.white = source, strict, domains, white
        self.native = None if size else _small_square(source.train)
        self.size = size or self.native or DEFAULT_SIZE
        count = len(source.train) + len(source.test or ())
        self.keep = keep if count * 3 * self.size**2 > SMALL_BYTES else None
        self.slots: dict[Item, int] = {}
        self.damaged: dict[Item, str] = {}
        self.digest = hashlib.sha256()
        if self.keep and sum(map(len, self._wanted())) == sum(map(len, self._usable())):
            self.keep = None

    def selection(self) -> list[list[str]] | None:
        """The names of the images to decode, or None for all."""
        return [[item.name for item in items] for items in self._wanted()] if self.keep else None

    def write(self, file: IO[bytes], make_room: Callable[[int], None]) -> Index:
        """Write the pixels, and return the index. `make_room` is told the bytes to come."""
        notes = []
        items = [item for split in self._wanted() for item in split]
        if self.white is None and (white := choose_white(items)):
            self.white = white
            notes.append(f"High-bit images are read with {white:g} as white (data.white_level).")
        while missing := self._missing():
            make_room(sum(map(len, missing)) * 3 * self.size**2)
            try:
                self._decode(missing[0], file)
            except _SizesDiffer:
                file.truncate(file.seek(0))
                self.native, self.size, self.slots = None, DEFAULT_SIZE, {}
                self.digest = hashlib.sha256()
        index = self._index(*self._usable())
        facts = [self.size, index.class_names, index.train_labels, index.test_labels]
        facts += [index.domain_names, index.domains] if self.domains else []
        self.digest.update(json.dumps([*facts, index.slots] if self.keep else facts).encode())
        return replace(index, fingerprint=self.digest.hexdigest(), warnings=index.warnings + notes)

    def _usable(self) -> tuple[list[Item], list[Item]]:
        train = [item for item in self.source.train if item not in self.damaged]
        if not train:
            first = next(iter(self.damaged.values()))
            raise InputError(f"None of the training images can be read. The first is {first}")
        taught = {item.label for item in train}
        test = (item for item in self.source.test or () if item not in self.damaged)
        return train, [item for item in test if item.label in taught]

    def _wanted(self) -> list[list[Item]]:
        splits = self._usable()
        if not self.keep:
            return list(splits)
        no_pixels = np.empty((0, 3, self.size, self.size), np.uint8)
        rows = self.keep(dataset_of(self._index(*splits), no_pixels))
        return [
            [items[row] for row in np.unique(kept)]
            for items, kept in zip(splits, rows, strict=True)
        ]

    def _missing(self) -> list[list[Item]]:
        """By split. A damaged image changes which others are wanted, so this is asked again."""
        missing = ([item for item in items if item not in self.slots] for items in self._wanted())
        return [items for items in missing if items]

    def _decode(self, items: Sequence[Item], file: IO[bytes]) -> None:
        from joblib import Parallel, cpu_count, delayed

        # Small images are decoded mostly in Python, where threads only get in each other's way.
        threads = min(8, cpu_count()) if not self.native and self.size > 64 else 1
        step = min(256, max(threads, _CHUNK_BYTES // (3 * self.size**2)))
        with (
            Parallel(threads, backend="threading") as parallel,
            progress_bar("Decoding images", len(items)) as update,
        ):
            for start in range(0, len(items), step):
                chunk = items[start : start + step]
                for item, pixels in zip(
                    chunk, parallel(map(delayed(self._pixels), chunk)), strict=True
                ):
                    if isinstance(pixels, bytes):
                        file.write(pixels)
                        self.digest.update(pixels)
                        self.slots[item] = len(self.slots)
                    elif self.strict:
                        raise pixels
                    else:
                        self.damaged[item] = str(pixels)
                update(advance=len(chunk))

    def _pixels(self, item: Item) -> bytes | BadImage:
        try:
            image = item.open(DEFAULT_SIZE + 1 if self.native else self.size, self.white)
        except BadImage as error:
            return error
        if self.native and image.size != (self.size, self.size):
            raise _SizesDiffer
        return to_pixels(image, self.size).tobytes()

    def _index(self, train: list[Item], test: list[Item]) -> Index:
        taught = {item.label for item in train}
        names = [name for name in self.source.class_names if name in taught]
        warnings = list(self.source.warnings)
        if untaught := [name for name in self.source.class_names if name not in taught]:
            warnings.append(
                printable(f"Left out classes that cannot be learned: {some(untaught)}.")
            )
        number = {name: label for label, name in enumerate(names)}
        labels = [number[item.label] for item in train], [number[item.label] for item in test]
        index = Index("", self.size, names, *labels, "", warnings, list(self.damaged.values()))
        if self.keep:
            index = replace(index, slots=[self.slots.get(item, -1) for item in train + test])
        if self.domains and any(item.domain for item in train):
            if lacking := [item.name for item in train if not item.domain]:
                raise InputError(f"Some training images have no domain: {some(lacking, 3)}.")
            found = sorted({item.domain for item in train + test} - {""}, key=_natural_order)
            number = {"": -1} | {name: domain for domain, name in enumerate(found)}
            index = replace(
                index, domain_names=found, domains=[number[i.domain] for i in train + test]
            )
        return index


def _natural_order(name: str) -> str:
    """s2 before s10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) + name


def _small_square(items: Sequence[Item]) -> int | None:
    """The side of the first readable image, if it is a candidate for keeping."""
    for item in items:
        try:
            width, height = item.open(DEFAULT_SIZE + 1, quiet=True).size
        except BadImage:
            continue
        return width if width == height and width < DEFAULT_SIZE else None
    return None
