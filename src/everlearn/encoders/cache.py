"""Built graphs, kept in the cache folder. Opening one takes a third of the time to build it."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from everlearn.core.errors import EverlearnError
from everlearn.core.files import replacing
from everlearn.core.folders import cache_folder

if TYPE_CHECKING:
    from onnx import ModelProto


def cached_graph(identity: object, build: Callable[[], ModelProto]) -> Path | bytes:
    """The file that holds `build()`, or its content if the cache cannot be written.

    `identity` is all that decides the graph, as values for JSON. A file's name ends in a checksum,
    so one that is damaged, or that other code built, is built again.
    """
    key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    folder = cache_folder() / "encoders"
    code = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))
    with suppress(OSError):
        for path in folder.glob(f"{key}-*.onnx"):
            if path.stem == f"{key}-{_checksum(path, code):08x}":
                return path
            path.unlink()
    content = build().SerializeToString()
    path = folder / f"{key}-{zlib.crc32(content, code):08x}.onnx"
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    except EverlearnError:
        return content
    return path


def _checksum(path: Path, checksum: int) -> int:
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
