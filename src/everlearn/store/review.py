"""The review file: pictures that nobody chose to teach, and the page's own small notes.

It is an SQLite database beside the model, which any number of processes may use. Losing it does
not harm the model, so a damaged one is started afresh.
"""

import json
import secrets
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everlearn.core.errors import EverlearnError
from everlearn.core.files import real_path

CONFIRMED = "confirmed"
"""The kind of mark for a label that was found right: an image's id, a space and the label."""

_APPLICATION_ID = int.from_bytes(b"evq1")
_MODEL_SUFFIXES = (".everlearn", ".onnx")
_TABLES = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value)",
    "CREATE TABLE marks (kind TEXT, name TEXT, UNIQUE (kind, name))",
    """CREATE TABLE entries (
        digest BLOB PRIMARY KEY, file_digest BLOB, time REAL, source TEXT, name TEXT, crop TEXT,
        size INTEGER, answer INTEGER, encoding TEXT, embedding BLOB, dismissed REAL
    )""",
    # Apart from the entries, because SQLite rewrites a whole row to change one of its columns.
    """CREATE TABLE pictures (
        digest BLOB REFERENCES entries ON DELETE CASCADE, kind TEXT, content BLOB,
        PRIMARY KEY (digest, kind)
    )""",
)


@dataclass(frozen=True)
class Entry:
    """An image, or one region of it."""

    digest: bytes
    """Of the file and the crop together."""
    file_digest: bytes
    time: float
    source: str
    """ "request", "camera" or "inbox". An inbox's image stays in its file, at `name`."""
    name: str
    crop: tuple[float, ...] | None
    size: int
    answer: int
    """A checksum of what the model said, since the name of a class may have to be forgotten."""
    encoding: str
    embedding: bytes
    """float16."""
    dismissed: float | None = None

    @property
    def id(self) -> str:
        return self.digest.hex()


def review_path(model_path: Path) -> Path:
    """Links are followed, so that every name of a model leads to one queue, as its export does."""
    model = real_path(model_path)
    stem = model.stem if model.suffix.lower() in _MODEL_SUFFIXES else model.name
    return model.with_name(f"{stem}.review")


def forget(model_path: Path, digests: Iterable[bytes]) -> None:
    """Erase these images from a model's queue, with every other region of the same pictures."""
    ReviewFile(model_path).forget(set(digests))


class ReviewFile:
    """Each call opens the file anew, and the first change creates it."""

    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path

    def settings(self) -> dict[str, Any]:
        """`revision` differs after any change to the entries. `keeping` is the switch."""
        return dict(self._read("SELECT name, value FROM settings"))

    def entries(self) -> list[Entry]:
        """Oldest first."""
        rows = self._read("SELECT * FROM entries ORDER BY time, rowid")
        return [_entry(*row) for row in rows]

    def picture(self, digest: bytes, kind: str = "original") -> bytes | None:
        query = "SELECT content FROM pictures WHERE digest = ? AND kind = ?"
        rows = self._read(query, digest, kind)
        return rows[0][0] if rows else None

    def marks(self, kind: str) -> list[str]:
        """Oldest first."""
        rows = self._read("SELECT name FROM marks WHERE kind = ? ORDER BY rowid", kind)
        return [name for (name,) in rows]

    def add(self, entry: Entry, content: bytes | None, replacing: Iterable[bytes] = ()) -> bool:
        """False if it has content and keeping is switched off."""
        with self._writing() as database:
            off = database.execute("SELECT 1 FROM settings WHERE name = 'keeping' AND NOT value")
            if off.fetchall() and content is not None:
                return False
            _delete(database, [entry.digest, *replacing])
            # As JSON, because a file's name need not be valid Unicode.
            row = vars(entry) | {"name": json.dumps(entry.name), "crop": json.dumps(entry.crop)}
            database.execute(f"INSERT INTO entries VALUES (:{', :'.join(row)})", row)
            if content is not None:
                query = "INSERT INTO pictures VALUES (?, 'original', ?)"
                database.execute(query, (entry.digest, content))
        return True

    def add_thumbnail(self, digest: bytes, jpeg: bytes) -> None:
        with self._writing(revises=False) as database:
            database.execute(
                "REPLACE INTO pictures SELECT digest, 'thumbnail', ? FROM entries WHERE digest = ?",
                (jpeg, digest),
            )

    def set_embedding(self, digest: bytes, encoding: str, embedding: bytes) -> None:
        """The model reads images differently now, so the thumbnail may be out of date too."""
        with self._writing() as database:
            query = "UPDATE entries SET encoding = ?, embedding = ? WHERE digest = ?"
            database.execute(query, (encoding, embedding, digest))
            query = "DELETE FROM pictures WHERE digest = ? AND kind = 'thumbnail'"
            database.execute(query, (digest,))

    def set_dismissed(self, digests: Iterable[bytes], time: float | None) -> None:
        with self._writing() as database:
            query = "UPDATE entries SET dismissed = ? WHERE digest = ?"
            database.executemany(query, [(time, digest) for digest in digests])

    def set_keeping(self, keeping: bool) -> None:
        with self._writing() as database:
            database.execute("REPLACE INTO settings VALUES ('keeping', ?)", (keeping,))
            if not keeping:
                database.execute("DELETE FROM entries WHERE source != 'inbox'")

    def set_marks(self, kind: str, add: Iterable[str] = (), drop: Iterable[str] = ()) -> None:
        with self._writing(revises=False) as database:
            query = "DELETE FROM marks WHERE kind = ? AND name = ?"
            database.executemany(query, [(kind, name) for name in drop])
            query = "INSERT OR IGNORE INTO marks VALUES (?, ?)"
            database.executemany(query, [(kind, name) for name in add])
            database.execute("REPLACE INTO settings VALUES ('marks', ?)", (secrets.token_hex(4),))

    def drop(self, digests: Collection[bytes]) -> None:
        if digests:
            with self._writing() as database:
                _delete(database, digests)

    def forget(self, digests: Collection[bytes]) -> None:
        rows = self._read("SELECT digest, file_digest FROM entries")
        files = {file for digest, file in rows if digest in digests or file in digests}
        self.drop([digest for digest, file in rows if file in files])
        ids = {digest[:8].hex() for digest in digests}
        if marks := [mark for mark in self.marks(CONFIRMED) if mark.partition(" ")[0] in ids]:
            self.set_marks(CONFIRMED, drop=marks)

    def _read(self, query: str, *values: object) -> list[Any]:
        path = review_path(self._model_path)
        if not path.exists():
            return []
        try:
            with _opened(path) as database:
                is_ours = _application(database) == _APPLICATION_ID
                return database.execute(query, values).fetchall() if is_ours else []
        except _Unusable:
            return []

    @contextmanager
    def _writing(self, revises: bool = True) -> Iterator[sqlite3.Connection]:
        path = review_path(self._model_path)
        try:
            if not path.exists():  # no more open to others than the model is
                path.touch(self._model_path.stat().st_mode & 0o666 | 0o600)
        except OSError as error:
            raise EverlearnError(f"Cannot write {path}: {error.strerror}.") from error
        with _opened(path) as database:
            if not database.execute("PRAGMA page_count").fetchone()[0]:
                database.execute("PRAGMA auto_vacuum = FULL")
            database.execute("BEGIN IMMEDIATE")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchall():
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                for table in _TABLES:
                    database.execute(table)
            if _application(database) != _APPLICATION_ID:
                raise _Unusable(f"{path} is not a review file. Move it out of the way.")
            yield database
            if revises:
                query = "REPLACE INTO settings VALUES ('revision', ?)"
                database.execute(query, (secrets.token_hex(4),))
            database.execute("COMMIT")


class _Unusable(EverlearnError):
    """The file is missing, was damaged, or is not a review file. So it holds no pictures."""


def _application(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA application_id").fetchone()[0]


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    address = f"{path.as_uri()}?mode=rw"
    try:
        with closing(sqlite3.connect(address, 10, isolation_level=None, uri=True)) as database:
            for setting in ("trusted_schema = OFF", "secure_delete = ON", "foreign_keys = ON"):
                database.execute(f"PRAGMA {setting}")
            yield database
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_CORRUPT:
            path.unlink(missing_ok=True)
        is_empty = code == sqlite3.SQLITE_NOTADB or not path.is_file()
        raise (_Unusable if is_empty else EverlearnError)(f"Cannot use {path}: {error}.") from error


def _delete(database: sqlite3.Connection, digests: Iterable[bytes]) -> None:
    database.executemany("DELETE FROM entries WHERE digest = ?", [(each,) for each in digests])


def _entry(
    digest: bytes, file_digest: bytes, time: float, source: str, name: str, crop: str, *rest: Any
) -> Entry:
    box = json.loads(crop)
    return Entry(digest, file_digest, time, source, json.loads(name), box and tuple(box), *rest)
