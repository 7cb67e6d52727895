"""Decode a source once, into a memory-mapped file that later runs open at once."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import remove_leftovers, replacing
from everlearn.core.folders import cache_folder, cache_lock, user_path
from everlearn.core.progress import progress_bar
from everlearn.core.text import printable
from everlearn.data.cache import file as cache_file
from everlearn.data.images import BadImage, to_pixels
from everlearn.data.items import Item, Source, some
from everlearn.data.readers.files import canonical, stamp
from everlearn.data.sources import files_read, locate, open_source

DEFAULT_SIZE = 128
MAX_SIZE = 2048
_CHUNK = 256  # images in memory at once


@dataclass(frozen=True)
class Split:
    images: np.ndarray  # read-only, memory-mapped uint8 (N, 3, H, W)
    labels: np.ndarray  # int64 (N,), indices into the class names


@dataclass(frozen=True)
class Dataset:
    class_names: list[str]
    train: Split
    test: Split | None
    fingerprint: str  # of pixels, labels and class names, so the same wherever the files lie
    warnings: list[str]


class _SizesDiffer(Exception):
    pass


def load_dataset(
    source: str | Path,
    size: int | None = None,
    strict: bool = False,
    split_lists: str | Path | None = None,
) -> Dataset:
    """A named set or a path as square images. Every class has at least one training image.

    Without `size`, images that all share one square size up to 128 keep it, and others get 128.
    """
    if size is not None and not 1 <= size <= MAX_SIZE:
        raise InputError(f"The image size must be from 1 to {MAX_SIZE}, not {size}.")
    place = locate(source)
    place = canonical(place) if isinstance(place, Path) else place
    lists = user_path(split_lists).resolve() if split_lists else None
    state = _hash([(file, stamp(file)) for file in files_read(place, lists)])
    # The state is inside the file, not in its name, so a rebuild leaves no stale copy behind.
    path = cache_folder() / "decoded" / f"{_hash([str(place), size, str(lists)])[:24]}.pixels"

    def current() -> tuple[cache_file.Index, np.memmap] | None:
        found = cache_file.read(path)
        return found if found and found[0].stamp == state else None

    if found := current():
        return _dataset(*found, strict)
    with cache_lock(path.with_suffix(".lock")):
        if found := current():  # another process built it while we waited
            return _dataset(*found, strict)
        opened = open_source(source, split_lists=lists)
        remove_leftovers(path)
        with replacing(path) as scratch, scratch.open("w+b") as file:
            cache_file.finish(file, _build(file, opened, size, strict, state))
        if found := current():
            return _dataset(*found, strict)
    raise EverlearnError(f"The image cache {path} cannot be read back. Check the disk.")


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _dataset(index: cache_file.Index, pixels: np.memmap, strict: bool) -> Dataset:
    if strict and index.damaged:
        raise BadImage(index.damaged[0])
    count = len(index.train_labels)
    train = Split(pixels[:count], np.array(index.train_labels, np.int64))
    test = Split(pixels[count:], np.array(index.test_labels, np.int64))
    warnings = index.warnings + [f"Skipped {reason}" for reason in index.damaged]
    return Dataset(
        index.class_names, train, test if index.test_labels else None, index.fingerprint, warnings
    )


def _build(
    file: IO[bytes], source: Source, size: int | None, strict: bool, state: str
) -> cache_file.Index:
    if size is None and (native := _small_square(source.train)):
        try:
            return _write(file, source, native, strict, state, native=True)
        except _SizesDiffer:
            file.truncate(file.seek(0))
    return _write(file, source, size or DEFAULT_SIZE, strict, state, native=False)


def _small_square(items: Sequence[Item]) -> int | None:
    """The side of the first readable image, if it is a candidate for keeping."""
    for item in items:
        try:
            width, height = item.open(DEFAULT_SIZE + 1).size
        except BadImage:
            continue
        return width if width == height and width < DEFAULT_SIZE else None
    return None


def _write(
    file: IO[bytes], source: Source, size: int, strict: bool, state: str, native: bool
) -> cache_file.Index:
    from joblib import Parallel, cpu_count, delayed

    # Small images are decoded mostly in Python, where threads only get in each other's way.
    threads = min(8, cpu_count()) if not native and size > 64 else 1
    digest = hashlib.sha256()
    damaged: list[str] = []

    def pixels_of(item: Item) -> bytes | BadImage:
        try:
            image = item.open(DEFAULT_SIZE + 1 if native else size)
        except BadImage as error:
            return error
        if native and image.size != (size, size):
            raise _SizesDiffer
        return to_pixels(image, size).tobytes()

    def write_split(items: Sequence[Item]) -> list[str]:
        labels = []
        with (
            Parallel(threads, backend="threading") as parallel,
            progress_bar("Decoding images", len(items)) as update,
        ):
            for start in range(0, len(items), _CHUNK):
                chunk = items[start : start + _CHUNK]
                for item, pixels in zip(
                    chunk, parallel(map(delayed(pixels_of), chunk)), strict=True
                ):
                    if isinstance(pixels, bytes):
                        file.write(pixels)
                        digest.update(pixels)
                        labels.append(item.label)
                    elif strict:
                        raise pixels
                    else:
                        damaged.append(str(pixels))
                update(advance=len(chunk))
        return labels

    train = write_split(source.train)
    if not train:
        raise InputError(f"None of the training images can be read. The first is {damaged[0]}")
    taught = set(train)
    test = write_split([item for item in source.test or () if item.label in taught])
    names = [name for name in source.class_names if name in taught]
    warnings = list(source.warnings)
    if untaught := [name for name in source.class_names if name not in taught]:
        warnings.append(printable(f"Left out classes that cannot be learned: {some(untaught)}."))
    number = {name: label for label, name in enumerate(names)}
    labels = [number[name] for name in train], [number[name] for name in test]
    digest.update(json.dumps([size, names, *labels]).encode())
    return cache_file.Index(state, size, names, *labels, digest.hexdigest(), warnings, damaged)
