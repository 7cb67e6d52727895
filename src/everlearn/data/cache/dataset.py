"""Decode a source once, into a memory-mapped file that later runs open at once."""

import hashlib
import json
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import replacing
from everlearn.core.folders import cache_folder, cache_lock, user_path
from everlearn.data.cache import file as cache_file
from everlearn.data.cache import space
from everlearn.data.cache.builder import SMALL_BYTES, Builder
from everlearn.data.cache.splits import Dataset, Keep, dataset_of
from everlearn.data.images import BadImage
from everlearn.data.readers.columns import Columns
from everlearn.data.readers.files import canonical, stamp
from everlearn.data.readers.in_memory import is_path
from everlearn.data.sources import files_read, locate, open_source

MAX_SIZE = 2048
_READING_VERSION = 3  # raise it when the readers or decoders change, to build old caches again


def load_dataset(
    source: Any,
    size: int | None = None,
    strict: bool = False,
    split_lists: str | Path | None = None,
    *,
    columns: Columns | None = None,
    domains: bool = False,
    white: float | None = None,
    keep: Keep | None = None,
) -> Dataset:
    """A named set, a path or Python data as square images. Every class has a training image.

    Without `size`, images that all share one square size up to 128 keep it, and others get 128.
    With `domains`, the splits say each image's domain if the source does, or -1 for a test image
    that has none. Of a large source, only the rows that `keep` chooses are decoded.
    """
    if size is not None and not 1 <= size <= MAX_SIZE:
        raise InputError(f"The image size must be from 1 to {MAX_SIZE}, not {size}.")
    lists = user_path(split_lists).resolve() if split_lists else None

    def builder() -> Builder:
        opened = open_source(
            source, columns=columns, domains=domains, frames=False, split_lists=lists
        )
        return Builder(opened, size, strict, domains, white, keep)

    if not is_path(source):
        return _uncached(builder())
    place = locate(source)
    place = canonical(place) if isinstance(place, Path) else place
    files = [(file, stamp(file)) for file in files_read(place, lists, columns or {})]
    # A new state gets a new file, because Windows cannot replace one that a run has mapped.
    state = _hash([_READING_VERSION, files])
    key = _hash([str(place), size, str(lists), dict(columns or {}), domains, white])
    folder = cache_folder() / "decoded"
    whole = folder / f"{key}-{state}.pixels"
    if found := _read(whole, strict, SMALL_BYTES if keep else None):
        return found
    with cache_lock(folder / f"{key}.lock"):
        if found := _read(whole, strict, SMALL_BYTES if keep else None):  # built while we waited
            return found
        build = builder()
        chosen = build.selection()
        path = whole.with_stem(f"{whole.stem}-{_hash(chosen)}") if chosen else whole
        if found := _read(path, strict):
            return found
        for old in [*folder.glob(f"{key}-*.pixels"), *folder.glob(f".{key}-*")]:
            if not old.name.startswith(whole.stem):
                with suppress(OSError):
                    old.unlink()
        with replacing(path, private=True) as scratch, scratch.open("w+b") as file:
            index = build.write(file, space.make_room)
            origin = str(place) if isinstance(place, Path) else ""
            cache_file.finish(file, replace(index, stamp=state, source=origin))
        if found := _read(path, strict):
            return found
    raise EverlearnError(f"The image cache {path} cannot be read back. Check the disk.")


def _uncached(build: Builder) -> Dataset:
    """Python data can change unseen, so it goes into a file that lasts only while it is used."""
    folder = cache_folder() / "decoded"
    with cache_lock(folder / f"{os.getpid()}.lock"), tempfile.TemporaryFile(dir=folder) as file:
        cache_file.finish(file, build.write(file, space.make_room))
        return dataset_of(*cache_file.read_open(file))


def _read(path: Path, strict: bool, at_most: int | None = None) -> Dataset | None:
    if not (found := cache_file.read(path)) or (at_most and found[1].size > at_most):
        return None
    if strict and found[0].damaged:
        raise BadImage(found[0].damaged[0])
    with suppress(OSError):
        # The least recently used files go first. The file system's own clock is too coarse.
        os.utime(path, ns=(time.time_ns(),) * 2)
    return dataset_of(*found)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20]
