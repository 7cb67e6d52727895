"""The tables of format 3. docs/classifier-file.md explains them."""

import json
import uuid
from collections.abc import Mapping
from sqlite3 import Connection
from typing import Any

from everlearn.core.versions import require_version
from everlearn.store.errors import Damaged

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"evrl")

TABLES = {
    "facts": "key TEXT PRIMARY KEY, value TEXT NOT NULL",
    "changes": "number INTEGER PRIMARY KEY, id TEXT, kind TEXT, time TEXT, state TEXT, since TEXT",
    "lessons": "number INTEGER PRIMARY KEY, id TEXT, time TEXT, note TEXT",
    "names": "class INTEGER, name TEXT, change INTEGER",
    "options": "key TEXT, value TEXT, change INTEGER",
    "images": "id INTEGER PRIMARY KEY, digest BLOB, file BLOB, path TEXT",
    "labels": (
        "id INTEGER PRIMARY KEY, image INTEGER, reading INTEGER, class INTEGER, lesson INTEGER, "
        "turn INTEGER, held_out INTEGER, added INTEGER, removed INTEGER"
    ),
    "tallies": "class INTEGER PRIMARY KEY, images INTEGER",
    "features": "reading INTEGER, kind TEXT, image INTEGER, checksum INTEGER, data BLOB",
    "duplicates": "class INTEGER, reading INTEGER, leader INTEGER",
    "arrays": "name TEXT PRIMARY KEY, checksum INTEGER, data BLOB",
}
_STATEMENTS = [
    *(f"CREATE TABLE {name} ({columns})" for name, columns in TABLES.items()),
    # It holds every column but the data, so that listing the features does not read them.
    "CREATE INDEX features_by_reading ON features (reading, kind, image, checksum)",
]


def create(db: Connection) -> None:
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    for statement in _STATEMENTS:
        db.execute(statement)


def is_blank(db: Connection) -> bool:
    """A writer that was killed while it created a model leaves an empty file."""
    return db.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def verify(db: Connection, name: object) -> None:
    """A file with any other table, view or trigger is refused, so a stranger's runs nothing."""
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise Damaged(f"{name} is an SQLite database, but not a model file.")
    require_version(name, db.execute("PRAGMA user_version").fetchone()[0], FORMAT_VERSION)
    found = {sql for (sql,) in db.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")}
    if found != set(_STATEMENTS):
        raise Damaged(f"{name} is damaged: its tables are not those of a model file.")


def fact(db: Connection, key: str) -> Any:
    row = db.execute("SELECT value FROM facts WHERE key = ?", [key]).fetchone()
    return None if row is None else json.loads(row[0])


def set_facts(db: Connection, facts: Mapping[str, Any]) -> None:
    db.executemany(
        "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2",
        [(key, json.dumps(value)) for key, value in facts.items()],
    )


def revise(db: Connection) -> None:
    """Tell every program that follows the file that it has changed."""
    set_facts(db, {"revision": uuid.uuid4().hex})
