"""Images that were removed but can be restored, and erasing them for good."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from sqlite3 import Connection

import numpy as np

from everlearn.store import schema
from everlearn.store.contents import FALSE_REJECTS_KEY, INACTIVE, LIVE, Contents, read_labels
from everlearn.store.features import THUMBNAIL
from everlearn.store.history import ALWAYS, ChangeRecord, read_changes

KEPT = timedelta(days=30)

_TAKEN_BY = f"CASE WHEN added IN {INACTIVE} THEN added ELSE removed END"
"""The change that took a label away, if it is not live."""


def removed_images(db: Connection) -> dict[ChangeRecord, list[int]]:
    """The images that have no live label, under the change that last took them away."""
    rows = db.execute(
        f"SELECT image, {_TAKEN_BY} FROM labels WHERE NOT {LIVE} AND NOT held_out "
        f"AND image NOT IN (SELECT image FROM labels WHERE {LIVE} AND NOT held_out)"
    ).fetchall()
    changes = {change.number: change for change in read_changes(db)} if rows else {}
    last = {image: changes[n] for image, n in sorted(rows, key=lambda row: changes[row[1]].since)}
    images = defaultdict(list)
    for image, change in last.items():
        images[change].append(image)
    return dict(images)


def labels_taken_by(db: Connection, change: ChangeRecord) -> np.ndarray:
    """What a change in force removed, or what one that was taken back had added."""
    column = "removed" if change.in_force else "added"
    return read_labels(db, f"{column} = ? AND NOT held_out", [change.number])


def expiry(change: ChangeRecord) -> datetime:
    return datetime.fromisoformat(change.since) + KEPT


def erase_expired(db: Connection) -> None:
    """A relabelling takes no image away, so it never expires."""
    oldest = (datetime.now(UTC) - KEPT).isoformat(timespec="microseconds")
    old = "(SELECT number FROM changes WHERE since < ? AND kind != 'relabel')"
    query = f"SELECT id, {_TAKEN_BY} FROM labels WHERE NOT {LIVE} AND {_TAKEN_BY} IN {old}"
    if rows := db.execute(query, [oldest]).fetchall():
        # With an image go its labels from before it was relabelled.
        images = [
            image
            for each, ids in removed_images(db).items()
            if each.since < oldest
            for image in ids
        ]
        db.executemany("DELETE FROM images WHERE id = ?", ([each] for each in images))
        db.execute("DELETE FROM labels WHERE image NOT IN (SELECT id FROM images)")
        db.executemany(
            "UPDATE changes SET state = 'final' WHERE number = ? AND state = 'done'",
            {(change,) for _, change in rows},
        )
        erase(db, [label for label, _ in rows])


def erase(db: Connection, labels: Iterable[int] = ()) -> None:
    """Delete these labels, and all that only they needed."""
    db.executemany("DELETE FROM labels WHERE id = ?", ([each] for each in labels))
    for statement in (
        "DELETE FROM images WHERE id NOT IN (SELECT image FROM labels)",
        "DELETE FROM features WHERE rowid IN "
        "(SELECT rowid FROM features WHERE reading NOT IN (SELECT reading FROM labels))",
        "DELETE FROM lessons WHERE number NOT IN (SELECT lesson FROM labels)",
        "DELETE FROM names WHERE class NOT IN "
        "(SELECT class FROM labels UNION SELECT class FROM tallies)",
        # A class's id is used again, and the next class must not inherit its tuning.
        f"DELETE FROM options WHERE key GLOB '{FALSE_REJECTS_KEY}[1-9]*' "
        f"AND key NOT IN (SELECT '{FALSE_REJECTS_KEY}' || class FROM names)",
        # Sums from which images were subtracted still hold their rounding errors.
        "DELETE FROM arrays WHERE instr(name, 'checkpoint.') = 1",
    ):
        db.execute(statement)
    schema.set_facts(db, {"erasures": (schema.fact(db, "erasures") or 0) + 1})
    drop_empty_changes(db)


def drop_empty_changes(db: Connection) -> None:
    """The latest final change stays, so that `undo` still stops there."""
    db.execute(
        "DELETE FROM changes WHERE number NOT IN (SELECT added FROM labels "
        "UNION SELECT removed FROM labels WHERE removed IS NOT NULL "
        "UNION SELECT change FROM names UNION SELECT change FROM options "
        "UNION SELECT coalesce(max(number), 0) FROM changes WHERE state = 'final')"
    )


def erase_history(db: Connection) -> None:
    """Leave only the present model, with no change to undo and nothing to restore."""
    erase(db, read_labels(db, f"NOT {LIVE}")["id"].tolist())
    for table, key in (("names", "class"), ("options", "key")):
        latest = f"(SELECT max(rowid) FROM {table} GROUP BY {key})"
        db.execute(f"DELETE FROM {table} WHERE change IN {INACTIVE}")
        db.execute(f"DELETE FROM {table} WHERE rowid NOT IN {latest}")
        db.execute(f"UPDATE {table} SET change = ?", [ALWAYS])
    db.execute("UPDATE labels SET added = ?, removed = NULL", [ALWAYS])
    db.execute("DELETE FROM changes")


def erase_private_parts(db: Connection, contents: Contents) -> None:
    """Labels that a later lesson has overruled go too, with what was read under earlier crops."""
    labels, counting = contents.under_one_id(contents.lessons_labels), contents.taught
    kept = set(counting[["reading", "class"]].tolist())
    erase(
        db,
        [id for id, *key in labels[["id", "reading", "class"]].tolist() if tuple(key) not in kept],
    )
    erase_history(db)
    db.execute("UPDATE images SET path = 'null'")
    db.execute("UPDATE lessons SET note = 'null'")
    db.execute("DELETE FROM features WHERE kind = ?", [THUMBNAIL])
    settings = schema.fact(db, "settings")
    paths = {key: None for key in settings if key.endswith("_weights")}
    schema.set_facts(db, {"settings": settings | paths})
