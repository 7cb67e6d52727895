"""The cache's file format: raw pixels, a JSON index, then the index's length and a checksum.

It is one file so that it can be replaced in one step, also under a run that has it mapped.
"""

import json
import os
import struct
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

import numpy as np

FORMAT_VERSION = 1  # raise it when decoding changes too, so that old caches are built again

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
    format_version: int = FORMAT_VERSION


def finish(file: IO[bytes], index: Index) -> None:
    """Append the index to a file that holds the training pixels and then the test pixels."""
    pixel_bytes = file.tell()
    text = json.dumps(asdict(index)).encode()
    checksum = _checksum(file, pixel_bytes, text)
    file.seek(pixel_bytes)
    file.write(text + _FOOTER.pack(len(text), checksum))


def read(path: Path) -> tuple[Index, np.memmap] | None:
    """None if the file is missing, damaged or of another version."""
    try:
        with path.open("rb") as file:
            end = file.seek(-_FOOTER.size, os.SEEK_END)
            length, checksum = _FOOTER.unpack(file.read())
            if length > min(end, 2**30):
                return None
            pixel_bytes = file.seek(end - length)
            text = file.read(length)
            if checksum != _checksum(file, pixel_bytes, text):
                return None
            index = Index(**json.loads(text))
            shape = (len(index.train_labels) + len(index.test_labels), 3, index.size, index.size)
            if index.format_version != FORMAT_VERSION or np.prod(shape) != pixel_bytes:
                return None
            return index, np.memmap(file, np.uint8, "r", shape=shape)
    except (OSError, ValueError, TypeError):
        return None


def _checksum(file: IO[bytes], pixel_bytes: int, text: bytes) -> int:
    """Covers all pixels up to 256 MiB, and beyond that evenly spread blocks, to stay quick."""
    checksum = zlib.crc32(text)
    for start in range(0, pixel_bytes, max(_BLOCK, pixel_bytes // _CHECKED_BLOCKS)):
        file.seek(start)
        checksum = zlib.crc32(file.read(min(_BLOCK, pixel_bytes - start)), checksum)
    return checksum
