"""Embeddings that are computed but not yet in a saved model, so an interrupted lesson can go on."""

import hashlib
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from everlearn.core.folders import cache_folder
from everlearn.core.log import warn

_KEPT_SECONDS = 7 * 24 * 3600
_TABLE = "CREATE TABLE IF NOT EXISTS embeddings_1 (encoder TEXT, digest BLOB, embedding BLOB)"


class Journal:
    """The journal of a model file. Use it only while holding that file's lock."""

    def __init__(self, model: Path) -> None:
        folder = cache_folder() / "embeddings"
        with suppress(OSError):
            for old in folder.glob("*.journal*"):
                if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    old.unlink()
        self.path = folder / f"{hashlib.sha256(bytes(model.resolve())).hexdigest()[:32]}.journal"
        self._works = True

    def read(self, encoder: str) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        with self._tolerant(), self._connected() as database:
            query = "SELECT digest, embedding FROM embeddings_1 WHERE encoder = ?"
            found.update(database.execute(query, [encoder]))
        return found

    def add(self, encoder: str, embeddings: Mapping[bytes, bytes]) -> None:
        if self._works:
            with self._tolerant(), self._connected() as database, database:
                rows = [(encoder, *row) for row in embeddings.items()]
                database.executemany("INSERT INTO embeddings_1 VALUES (?, ?, ?)", rows)

    def discard(self) -> None:
        for path in (self.path, self.path.with_suffix(".journal-journal")):
            with suppress(OSError):
                path.unlink()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(mode=0o600)
        with closing(sqlite3.connect(self.path)) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(_TABLE)
            yield database

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        """A lesson does not need its journal."""
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            warn(f"Cannot use {self.path} ({error}). An interruption would lose this work.")
            self._works = False
            self.discard()
