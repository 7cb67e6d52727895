"""What a model holds at one moment, apart from its large values.

A lesson only ever adds labels. Of an image's labels, those of the latest lesson count, so taking
that lesson back lets the earlier ones count again.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from sqlite3 import Connection
from typing import Any, NamedTuple, Self

import numpy as np

from everlearn.store import schema

NO_LESSON = 0
"""Stands for the lesson of the images in a file of format 1, and of those that `tune` checks."""

FALSE_REJECTS_KEY, ALL_CLASSES = "false rejects of ", 0
"""With a class id after it, the key of an option of an inspecting model."""

NEW_REGION = "new region"
"""An option that marks a crop which shows something else than the one before it."""

LABEL = np.dtype(
    [(name, np.int64) for name in ("id", "image", "reading", "class", "lesson", "turn", "held_out")]
)
"""`turn` is when the label was taught, in nanoseconds. A `held_out` label is only for `tune`."""

INACTIVE = "(SELECT number FROM changes WHERE state IN ('undone', 'dropped'))"
LIVE = f"(added NOT IN {INACTIVE} AND (removed IS NULL OR removed IN {INACTIVE}))"
"""The labels that a change in force added, and none has removed."""


class LessonRecord(NamedTuple):
    number: int
    id: str
    """The same in every copy of the model, whatever its number there."""
    time: str
    note: str | None


class ImageRecord(NamedTuple):
    id: int
    digest: bytes
    file: bytes
    """The digest of the whole file, which differs if the image is a region of it."""
    path: str | None

    @property
    def name(self) -> str:
        """The id that users see."""
        return self.digest[:8].hex()


@dataclass(frozen=True, eq=False)
class Contents:
    revision: str
    settings: dict[str, Any]
    tuning: dict[str, Any] | None
    names: dict[int, str]
    """Each class id's present name. Ids that have the same name are one class."""
    labels: np.ndarray
    """Every live label, oldest first."""
    tallies: dict[int, int]
    """By class id, the images that a fixed-size model has learned but does not list."""
    removed: int
    """How many images are in no class, but can be restored."""
    false_rejects: dict[int, float]
    """By class id, the share of good parts that `tune` lets an inspecting model reject."""
    erasures: int
    """How often something has been erased."""

    @classmethod
    def read(cls, db: Connection) -> Self:
        in_force = f"WHERE change NOT IN {INACTIVE} ORDER BY change"
        rows = db.execute(f"SELECT key, value FROM options {in_force}")
        options = {key: json.loads(value) for key, value in rows}
        tuning = options.pop("tuning", None)
        tuned = [key for key in options if key.startswith(FALSE_REJECTS_KEY)]
        shares = {int(key.removeprefix(FALSE_REJECTS_KEY)): options.pop(key) for key in tuned}
        options.pop(NEW_REGION, None)
        labels = read_labels(db, LIVE)
        gone = read_labels(db, f"NOT {LIVE} AND NOT held_out")["image"]
        return cls(
            revision=schema.fact(db, "revision"),
            settings=schema.fact(db, "settings") | options,
            erasures=schema.fact(db, "erasures") or 0,
            tuning=tuning,
            false_rejects=shares,
            names=dict(db.execute(f"SELECT class, name FROM names {in_force}")),
            labels=labels,
            tallies=dict(db.execute("SELECT class, images FROM tallies")),
            removed=len(set(gone[~np.isin(gone, labels["image"][labels["held_out"] == 0])])),
        )

    @cached_property
    def class_ids(self) -> dict[str, int]:
        """The one id that stands for each name, also for a class that now has no images."""
        return {self.names[each]: each for each in sorted(self.names, reverse=True)}

    @cached_property
    def lessons_labels(self) -> np.ndarray:
        """The labels that lessons gave, whether they count or a later lesson has overruled them."""
        return self.labels[self.labels["held_out"] == 0]

    @cached_property
    def taught(self) -> np.ndarray:
        """The labels that count: one for each image and class, with the lesson that brought it."""
        rows = self.under_one_id(self.lessons_labels)
        if not len(rows):
            return rows
        # First one row for each image and class: the latest, with the number of the earliest.
        rows = rows[np.lexsort((rows["turn"], rows["class"], rows["image"]))]
        starts = np.flatnonzero(_differs(rows["image"]) | _differs(rows["class"]))
        latest = rows[np.append(starts[1:], len(rows)) - 1]
        latest["lesson"] = np.minimum.reduceat(rows["lesson"], starts)
        latest["id"] = np.minimum.reduceat(rows["id"], starts)
        # Then, of each image's classes, only those that it was given last.
        is_first = _differs(latest["image"])
        last_turns = np.maximum.reduceat(latest["turn"], np.flatnonzero(is_first))
        counting = latest[latest["turn"] == last_turns[is_first.cumsum() - 1]]
        return counting[np.lexsort((counting["id"], counting["lesson"]))]

    @cached_property
    def held_out(self) -> np.ndarray:
        """The images that `tune` was given, unless they have been taught since."""
        rows = self.labels[self.labels["held_out"] == 1]
        return rows[~np.isin(rows["image"], self.taught["image"])]

    @cached_property
    def classes(self) -> dict[str, int]:
        """Each class that has images, with their number, in the order of the model's outputs."""
        counts = np.bincount(self.taught["class"], minlength=max(self.names, default=0) + 1)
        for each, images in self.tallies.items():
            counts[each] += images
        return {self.names[each]: int(counts[each]) for each in np.flatnonzero(counts).tolist()}

    @cached_property
    def outputs(self) -> np.ndarray:
        """The id of each of `classes`, which rise."""
        return np.array([self.class_ids[name] for name in self.classes], np.int64)

    @cached_property
    def targets(self) -> np.ndarray:
        """For each row of `taught`, its class's position in `classes`."""
        return np.searchsorted(self.outputs, self.taught["class"])

    def under_one_id(self, labels: np.ndarray) -> np.ndarray:
        ids = np.zeros(max(self.names, default=0) + 1, np.int64)
        ids[list(self.names)] = [self.class_ids[name] for name in self.names.values()]
        rows = labels.copy()
        rows["class"] = ids[rows["class"]]
        return rows

    def ids_of(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return [each for each, name in self.names.items() if name in wanted]

    def names_of(self, labels: np.ndarray) -> list[str]:
        return [self.names[each] for each in labels["class"].tolist()]


def read_labels(db: Connection, where: str, values: Iterable[object] = ()) -> np.ndarray:
    query = f"SELECT {', '.join(LABEL.names or ())} FROM labels WHERE {where} ORDER BY id"
    return np.fromiter(db.execute(query, list(values)), LABEL)


def read_lessons(db: Connection) -> dict[int, LessonRecord]:
    rows = db.execute("SELECT number, id, time, note FROM lessons ORDER BY number")
    return {each: LessonRecord(each, id, time, json.loads(note)) for each, id, time, note in rows}


def read_images(db: Connection, ids: np.ndarray | None = None) -> dict[int, ImageRecord]:
    if ids is None:
        rows = db.execute("SELECT * FROM images").fetchall()
    else:
        query = "SELECT * FROM images WHERE id IN (SELECT value FROM json_each(?))"
        rows = db.execute(query, [json.dumps(ids.tolist())]).fetchall()
    return {id: ImageRecord(id, digest, file, json.loads(path)) for id, digest, file, path in rows}


def add_images(db: Connection, images: Iterable[ImageRecord]) -> None:
    """An image that the model holds already takes the new path, unless that is None.

    Paths and notes are stored as JSON, because they need not be valid Unicode.
    """
    db.executemany(
        "INSERT INTO images VALUES (?1, ?2, ?3, ?4) "
        "ON CONFLICT (id) DO UPDATE SET path = ?4 WHERE ?4 NOT IN ('null', path)",
        ((*image[:3], json.dumps(image.path)) for image in images),
    )


def _differs(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before it."""
    return np.append(True, values[1:] != values[:-1])
