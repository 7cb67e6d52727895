"""Large values: each image's features, and the arrays of a checkpoint.

SQLite does not notice a damaged page, so each value has a checksum.
"""

import hashlib
import io
import zlib
from collections.abc import Iterable, Iterator, Mapping
from sqlite3 import Connection

import numpy as np

from everlearn.store.errors import Damaged

EMBEDDING, THUMBNAIL = "embedding", "thumbnail"


def image_id(digest: bytes) -> int:
    return int.from_bytes(digest[:8], signed=True)


def reading_id(image: int, framing: str) -> int:
    """An image has features for each way that it was read: each crop, and each white level."""
    return image_id(hashlib.sha256(f"{image} {framing}".encode()).digest())


def readings_with(db: Connection, kind: str, readings: Iterable[int]) -> set[int]:
    query = "SELECT 1 FROM features WHERE reading = ? AND kind = ?"
    return {each for each in readings if db.execute(query, [each, kind]).fetchone()}


def add_feature(db: Connection, image: int, reading: int, kind: str, data: bytes) -> None:
    if not readings_with(db, kind, [reading]):
        row = reading, kind, image, zlib.crc32(data), data
        db.execute("INSERT INTO features VALUES (?, ?, ?, ?, ?)", row)


def read_features(db: Connection, kind: str, readings: Iterable[int]) -> Iterator[bytes]:
    query = "SELECT checksum, data FROM features WHERE reading = ? AND kind = ?"
    for reading in readings:
        row = db.execute(query, [reading, kind]).fetchone()
        yield _checked(row, f"an image's {kind}")


def all_features(db: Connection, reading: int) -> dict[str, bytes]:
    rows = db.execute("SELECT kind, checksum, data FROM features WHERE reading = ?", [reading])
    return {kind: _checked(row, f"an image's {kind}") for kind, *row in rows}


def read_rows(
    db: Connection, kind: str, readings: np.ndarray, width: int, dtype: type[np.generic]
) -> np.ndarray:
    """Features that all have one size, as the rows of an array."""
    rows = np.empty((len(readings), width), dtype)
    for row, data in zip(rows, read_features(db, kind, readings.tolist()), strict=True):
        if len(data) != row.nbytes:
            raise Damaged(f"The model is damaged: an image's {kind} has the wrong size.")
        row[:] = np.frombuffer(data, dtype)
    return rows


def read_arrays(db: Connection, prefix: str = "") -> dict[str, np.ndarray]:
    """The arrays whose names start with `prefix`, without it."""
    rows = db.execute("SELECT name, checksum, data FROM arrays WHERE instr(name, ?) = 1", [prefix])
    return {
        name.removeprefix(prefix): np.load(io.BytesIO(_checked(row, name)), allow_pickle=False)
        for name, *row in rows
    }


def write_arrays(db: Connection, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
    """Replace all the arrays whose names start with `prefix`."""
    db.execute("DELETE FROM arrays WHERE instr(name, ?) = 1", [prefix])
    for name, array in arrays.items():
        np.save(file := io.BytesIO(), array, allow_pickle=False)
        row = prefix + name, zlib.crc32(file.getbuffer()), file.getbuffer()
        db.execute("INSERT INTO arrays VALUES (?, ?, ?)", row)


def _checked(row: Iterable[object] | None, what: str) -> bytes:
    checksum, data = row or (None, None)
    if not isinstance(data, bytes) or zlib.crc32(data) != checksum:
        raise Damaged(f"The model is damaged: {what} does not match its checksum.")
    return data
