"""The history in words. It is made from the rows each time, so it names nothing that is erased."""

from collections import Counter, defaultdict
from datetime import datetime
from sqlite3 import Connection

import numpy as np

from everlearn.classifier.reading import box_text
from everlearn.classifier.results import Change, Lesson, Removed, Sample
from everlearn.core.text import counted
from everlearn.store import erasing, history
from everlearn.store.contents import (
    FALSE_REJECTS_KEY,
    NO_LESSON,
    Contents,
    read_images,
    read_lessons,
)
from everlearn.store.history import ChangeRecord

_REMOVING = ("remove", "take back", "crop")


def samples(db: Connection, contents: Contents, rows: np.ndarray) -> list[Sample]:
    images = read_images(db, rows["image"])
    return [
        Sample(images[image].name, images[image].path, contents.names[label], lesson or None)
        for image, label, lesson in rows[["image", "class", "lesson"]].tolist()
    ]


def lessons(db: Connection, contents: Contents) -> list[Lesson]:
    """Those that still have images, each with the ones that it was the first to bring."""
    brought: dict[int, Counter[str]] = defaultdict(Counter)
    for lesson, label in contents.taught[["lesson", "class"]].tolist():
        brought[lesson][contents.names[label]] += 1
    present = set(np.unique(contents.lessons_labels["lesson"]).tolist())
    return [
        Lesson(number, _to_the_second(record.time), record.note, dict(brought[number]))
        for number, record in read_lessons(db).items()
        if number in present
    ]


def describe(db: Connection, contents: Contents, only: str | None = None) -> list[Change]:
    """Every change, oldest first, or `only` the one with that id."""
    records = [each for each in history.read_changes(db) if only in (None, each.id)]
    number = records[0].number if only else None
    added, removed = (_tally(db, contents, column, number) for column in ("added", "removed"))
    notes = {each.number: each.note for each in read_lessons(db).values()}
    actions = {history.next_to_undo(db): "undo", history.next_to_redo(db): "redo"}
    described = []
    for record in records:
        classes, numbers = (removed if record.kind in _REMOVING else added)[record.number]
        is_of_a_lesson = record.kind in ("learn", "take back") and len(numbers) == 1
        lesson = min(numbers) if is_of_a_lesson else None
        change = Change(
            id=record.id,
            time=_to_the_second(record.time),
            kind=record.kind,
            description=_description(db, record, classes, lesson),
            undone=not record.in_force,
            action=None if record.state == "final" else actions.get(record),
            lesson=lesson,
            note=notes.get(lesson or NO_LESSON),
            classes=dict(classes),
        )
        described.append(change)
    return described


def removed(db: Connection, contents: Contents) -> list[Removed]:
    """Oldest first."""
    found = []
    for record, images in erasing.removed_images(db).items():
        labels = erasing.labels_taken_by(db, record)
        labels = np.sort(labels[np.isin(labels["image"], images)], order="turn")
        latest = dict(zip(labels["image"].tolist(), contents.names_of(labels), strict=True))
        (change,) = describe(db, contents, record.id)
        description = change.description if record.in_force else f"Undone: {change.description}"
        until = erasing.expiry(record).isoformat(timespec="seconds")
        classes = dict(Counter(latest.values()))
        found.append(Removed(record.id, _to_the_second(record.since), until, description, classes))
    return sorted(found, key=lambda each: each.time)


def _tally(
    db: Connection, contents: Contents, column: str, number: int | None
) -> dict[int, tuple[Counter[str], set[int]]]:
    """By change: how many images it added or removed in each class, and their lessons."""
    rows = db.execute(
        f"SELECT {column}, class, count(DISTINCT image), min(lesson), max(lesson) FROM labels "
        f"WHERE NOT held_out AND {column} = coalesce(?, {column}) GROUP BY {column}, class",
        [number],
    )
    tallies: dict[int, tuple[Counter[str], set[int]]] = defaultdict(lambda: (Counter(), set()))
    for change, label, images, *numbers in rows:
        tallies[change][0][contents.names[label]] += images
        tallies[change][1].update(numbers)
    return tallies


def _description(
    db: Connection, record: ChangeRecord, classes: Counter[str], lesson: int | None
) -> str:
    images = counted(classes.total(), "image")
    names = f"“{next(iter(classes))}”" if len(classes) == 1 else counted(len(classes), "class")
    match record.kind:
        case "learn":
            return f"Taught {images} of {names}" if classes else "Taught a lesson"
        case "merge":
            return f"Merged in {images} of {names}" if classes else "Merged in another model"
        case "relabel":
            return f"Moved {images} to {names}"
        case "remove":
            return f"Removed {images} of {names}"
        case "take back":
            return f"Took back lesson {lesson}"
        case "restore":
            return f"Restored {images} of {names}"
        case "rename" | "join":
            return _renaming(db, record)
        case "crop":
            box = history.options_set(db, "data.crop").get(record.number)
            return f"Set the crop to {box_text(box)}" if box else "Cleared the crop"
        case "tune":
            if tuning := history.options_set(db, "tuning").get(record.number):
                return f"Asked for {100 * tuning['precision']:g}% precision"
            if _sets_false_rejects(db, record):
                return "Set the share of false rejects"
            return "Cleared the precision"
        case "inspect":
            return "Started inspecting"
        case "forget":
            return "Erased images for good"
    return record.kind.capitalize()


def _renaming(db: Connection, record: ChangeRecord) -> str:
    query = (
        "SELECT name FROM names WHERE class = (SELECT min(class) FROM names WHERE change = ?1) "
        "AND change <= ?1 ORDER BY change DESC LIMIT 2"
    )
    new, old = (name for (name,) in db.execute(query, [record.number]))
    return f"{'Joined' if record.kind == 'join' else 'Renamed'} “{old}” to “{new}”"


def _sets_false_rejects(db: Connection, record: ChangeRecord) -> bool:
    query = "SELECT 1 FROM options WHERE change = ? AND instr(key, ?) = 1"
    return db.execute(query, [record.number, FALSE_REJECTS_KEY]).fetchone() is not None


def _to_the_second(time: str) -> str:
    return datetime.fromisoformat(time).isoformat(timespec="seconds")
