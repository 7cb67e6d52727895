"""The cache's file format: raw pixels, a JSON index, then the index's length and a checksum.

It is one file so that it can be replaced in one step, also under a run that has it mapped.
"""

import json
import os
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np

FORMAT_VERSION = 2

_FOOTER = struct.Struct("<QI")
_BLOCK = 2**20
_CHECKED_BLOCKS = 256


@dataclass(frozen=True)
class Index:
    stamp: str  # the state of the source's files when they were read
    size: int
    class_names: list[str]
    train_labels: list[int]
    test_labels: list[int]
    fingerprint: str
    warnings: list[str]
    damaged: list[str]
    source: str = ""
    domain_names: list[str] = field(default_factory=list)
    domains: list[int] = field(default_factory=list)  # of the training rows, then the test rows
    slots: list[int] | None = None  # likewise: where each row's pixels are, or -1. None: in order
    format_version: int = FORMAT_VERSION


def finish(file: IO[bytes], index: Index) -> None:
    """Append the index to a file that holds the training pixels and then the test pixels."""
    pixel_bytes = file.tell()
    text = json.dumps(vars(index)).encode()
    checksum = _checksum(file, pixel_bytes, text)
    file.seek(pixel_bytes)
    file.write(text + _FOOTER.pack(len(text), checksum))
    file.flush()


def read(path: Path) -> tuple[Index, np.memmap] | None:
    """None if the file is missing, damaged or of another version."""
    try:
        with path.open("rb") as file:
            return read_open(file)
    except (OSError, ValueError, TypeError):
        return None


def read_open(file: IO[bytes]) -> tuple[Index, np.memmap]:
    pixel_bytes, text, checksum = _tail(file)
    if checksum != _checksum(file, pixel_bytes, text):
        raise ValueError("wrong checksum")
    index = Index(**json.loads(text))
    rows = len(index.train_labels) + len(index.test_labels)
    count, rest = divmod(pixel_bytes, 3 * index.size**2)
    if index.format_version != FORMAT_VERSION or rest or (index.slots is None and count != rows):
        raise ValueError("wrong version or length")
    return index, np.memmap(file, np.uint8, "r", shape=(count, 3, index.size, index.size))


def source_of(path: Path) -> str:
    """The path that a file was decoded from, or "" if that is not known."""
    try:
        with path.open("rb") as file:
            return str(json.loads(_tail(file)[1])["source"])
    except (OSError, ValueError, TypeError, KeyError):
        return ""


def _tail(file: IO[bytes]) -> tuple[int, bytes, int]:
    end = file.seek(-_FOOTER.size, os.SEEK_END)
    length, checksum = _FOOTER.unpack(file.read())
    if length > min(end, 2**30):
        raise ValueError("wrong length")
    return file.seek(end - length), file.read(length), checksum


def _checksum(file: IO[bytes], pixel_bytes: int, text: bytes) -> int:
    """Covers all pixels up to 256 MiB, and beyond that evenly spread blocks, to stay quick."""
    checksum = zlib.crc32(text)
    for start in range(0, pixel_bytes, max(_BLOCK, pixel_bytes // _CHECKED_BLOCKS)):
        file.seek(start)
        checksum = zlib.crc32(file.read(min(_BLOCK, pixel_bytes - start)), checksum)
    return checksum
