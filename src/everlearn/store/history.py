"""The log of changes.

A change is the rows that carry its number: labels that it added or removed, names and options.
Undo and redo only switch its state, so they are exact and cost nothing.

| State | Meaning |
| done | In force |
| final | In force, and `undo` cannot pass it: it erased something, or was trained into weights |
| undone | Taken back, and `redo` can restore it |
| dropped | Taken back, and a new change came after. Its images can still be restored |
"""

import json
import time
import uuid
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np

from everlearn.store import schema
from everlearn.store.contents import LessonRecord

WHITE_LEVEL = "data.white_level"

ALWAYS = 0
"""Stands for the change of rows that no undo reaches."""


class ChangeRecord(NamedTuple):
    number: int
    id: str
    kind: str
    time: str
    state: str
    since: str
    """When it was made, or last undone or redone."""

    @property
    def in_force(self) -> bool:
        return self.state in ("done", "final")


class Edit:
    """A new change, which writes its rows as it goes."""

    def __init__(
        self, db: Connection, kind: str, final: bool = False, when: str | None = None
    ) -> None:
        undone = "(SELECT number FROM changes WHERE state = 'undone')"
        if next_to_redo(db):
            db.execute(f"UPDATE labels SET removed = NULL WHERE removed IN {undone}")
            db.execute(f"DELETE FROM names WHERE change IN {undone}")
            # A lesson's white level stays, for the day that the lesson is restored.
            db.execute(f"DELETE FROM options WHERE change IN {undone} AND key != '{WHITE_LEVEL}'")
            db.execute("UPDATE changes SET state = 'dropped' WHERE state = 'undone'")
            db.execute(
                "DELETE FROM changes WHERE state = 'dropped' "
                "AND number NOT IN (SELECT added FROM labels)"
            )
        self.db, self.id, self.time = db, uuid.uuid4().hex, when or now()
        row = self.id, kind, self.time, "final" if final else "done", self.time
        self.number = db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid

    def add(self, labels: np.ndarray) -> None:
        """The rows' own ids are not used."""
        add_labels(self.db, labels, self.number)

    def remove(self, labels: np.ndarray) -> None:
        rows = ((self.number, id) for id in labels["id"].tolist())
        self.db.executemany("UPDATE labels SET removed = ? WHERE id = ?", rows)

    def rename(self, class_ids: Iterable[int], name: str) -> None:
        rows = [(each, name, self.number) for each in class_ids]
        self.db.executemany("INSERT INTO names VALUES (?, ?, ?)", rows)

    def set_option(self, key: str, value: Any) -> None:
        row = key, json.dumps(value), self.number
        self.db.execute("INSERT INTO options VALUES (?, ?, ?)", row)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def next_turn(labels: np.ndarray) -> int:
    """The time orders the lessons of merged models too. A clock that went back changes nothing."""
    return max(time.time_ns(), int(labels["turn"].max(initial=0)) + 1)


def add_labels(db: Connection, labels: np.ndarray, change: int | None) -> None:
    rows = ((*row[1:], change) for row in labels.tolist())
    db.executemany("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL)", rows)


def add_tallies(db: Connection, images_by_class: Mapping[int, int]) -> None:
    db.executemany(
        "INSERT INTO tallies VALUES (?1, ?2) "
        "ON CONFLICT (class) DO UPDATE SET images = images + ?2",
        images_by_class.items(),
    )


def class_ids(db: Connection, known: dict[str, int], names: Iterable[str]) -> dict[str, int]:
    """An id for each name, which is a new one if `known` lacks it."""
    ids = {}
    for name in dict.fromkeys(names):
        if name in known:
            ids[name] = known[name]
            continue
        ids[name] = db.execute("SELECT coalesce(max(class), 0) + 1 FROM names").fetchone()[0]
        db.execute("INSERT INTO names VALUES (?, ?, ?)", [ids[name], name, ALWAYS])
    return ids


def add_lesson(db: Connection, id: str, time: str, note: str | None) -> LessonRecord:
    """Its number is never used again, even if the lesson is erased."""
    number = schema.fact(db, "next_lesson") or 1
    schema.set_facts(db, {"next_lesson": number + 1})
    db.execute("INSERT INTO lessons VALUES (?, ?, ?, ?)", [number, id, time, json.dumps(note)])
    return LessonRecord(number, id, time, note)


def read_changes(db: Connection) -> list[ChangeRecord]:
    return [ChangeRecord(*row) for row in db.execute("SELECT * FROM changes ORDER BY number")]


def next_to_undo(db: Connection) -> ChangeRecord | None:
    """The last change in force. It may be final."""
    query = "SELECT * FROM changes WHERE state IN ('done', 'final') ORDER BY number DESC"
    row = db.execute(query).fetchone()
    return row and ChangeRecord(*row)


def next_to_redo(db: Connection) -> ChangeRecord | None:
    row = db.execute("SELECT * FROM changes WHERE state = 'undone' ORDER BY number").fetchone()
    return row and ChangeRecord(*row)


def options_set(db: Connection, key: str) -> dict[int, Any]:
    """The value that each change gave an option, oldest first, whether or not it is in force."""
    rows = db.execute("SELECT change, value FROM options WHERE key = ? ORDER BY change", [key])
    return {change: json.loads(value) for change, value in rows}


def set_state(db: Connection, change: ChangeRecord, state: str) -> None:
    query = "UPDATE changes SET state = ?, since = ? WHERE number = ?"
    db.execute(query, [state, now(), change.number])
