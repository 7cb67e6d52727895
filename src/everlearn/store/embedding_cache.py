"""Embeddings that no model holds: those of a lesson in progress, or of a pile to choose from."""

import hashlib
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from everlearn.core.folders import cache_folder
from everlearn.core.log import warn

_KEPT_SECONDS = 7 * 24 * 3600
_TABLES = (
    "embeddings (digest BLOB, encoding TEXT, checksum INT, data BLOB, UNIQUE (digest, encoding))",
    "files (state TEXT PRIMARY KEY, digest BLOB)",
)


class EmbeddingCache:
    """Losing it loses only time, so its failures are warnings."""

    def __init__(self, path: Path) -> None:
        self.path, self._works = path, True

    @classmethod
    def of_lessons(cls, model: Path) -> Self:
        """An interrupted lesson goes on from here."""
        return cls._named(hashlib.sha256(bytes(model.resolve())).hexdigest()[:32])

    @classmethod
    def of_piles(cls) -> Self:
        return cls._named("piles")

    @classmethod
    def _named(cls, name: str) -> Self:
        folder = cache_folder() / "embeddings"
        with suppress(OSError):
            for old in folder.glob("*.journal*"):
                if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    old.unlink()
        return cls(folder / f"{name}.journal")

    def read(self, encoding: str, digests: Iterable[bytes]) -> dict[bytes, bytes]:
        """What a power cut has damaged is left out."""
        found = {}
        query = "SELECT checksum, data FROM embeddings WHERE digest = ? AND encoding = ?"
        if self.path.is_file():
            with self._tolerant(), self._connected() as db:
                for digest in digests:
                    checksum, data = db.execute(query, [digest, encoding]).fetchone() or (-1, b"")
                    if isinstance(data, bytes) and zlib.crc32(digest + data) == checksum:
                        found[digest] = data
        return found

    def listed(self, encoding: str) -> set[bytes]:
        query = "SELECT digest FROM embeddings WHERE encoding = ?"
        with self._tolerant(), self._connected() as db:
            return {digest for (digest,) in db.execute(query, [encoding])}
        return set()

    def add(self, encoding: str, embeddings: Mapping[bytes, bytes]) -> bool:
        """Whether they could be kept."""
        rows = [(key, encoding, zlib.crc32(key + data), data) for key, data in embeddings.items()]
        self._write("REPLACE INTO embeddings VALUES (?, ?, ?, ?)", rows)
        return self._works

    def digests_of_files(self) -> dict[str, bytes]:
        """By a file's identity, size and times, so that a pile need not be read again."""
        with self._tolerant(), self._connected() as db:
            return dict(db.execute("SELECT state, digest FROM files"))
        return {}

    def add_files(self, digests: Mapping[str, bytes]) -> None:
        self._write("REPLACE INTO files VALUES (?, ?)", list(digests.items()))

    def erase(self, digests: Iterable[bytes]) -> None:
        if self.path.is_file():
            self._write("DELETE FROM embeddings WHERE digest = ?", [(each,) for each in digests])
            self._write(
                "DELETE FROM files WHERE digest NOT IN (SELECT digest FROM embeddings)", [()]
            )

    def discard(self) -> None:
        for path in (self.path, self.path.with_suffix(".journal-journal")):
            with suppress(OSError):
                path.unlink()

    def _write(self, statement: str, rows: list[tuple]) -> None:
        if self._works and rows:
            with self._tolerant(), self._connected() as db, db:
                db.executemany(statement, rows)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        with closing(sqlite3.connect(self.path, timeout=60)) as db:
            for pragma in ("page_size = 8192", "synchronous = OFF", "secure_delete = ON"):
                db.execute(f"PRAGMA {pragma}")
            for table in _TABLES:
                db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            yield db

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if self._works:
                warn(f"Cannot use {self.path} ({error}). An interruption would lose this work.")
            self._works = False
            self.discard()
