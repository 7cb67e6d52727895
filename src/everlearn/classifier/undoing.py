"""Undo, redo, and bringing removed images back."""

import numpy as np

from everlearn.classifier.errors import CropUndecided, NothingToUndo, NotLatest
from everlearn.classifier.reading import as_box, box_text
from everlearn.classifier.results import Notice
from everlearn.classifier.session import Transaction
from everlearn.core.errors import InputError
from everlearn.data.items import some
from everlearn.store import erasing, history, schema
from everlearn.store.contents import NEW_REGION, NO_LESSON, read_labels
from everlearn.store.history import ChangeRecord

_OLDER_LESSON = "To take back a lesson, give its number from history."


def undo(transaction: Transaction, expected: str | None) -> None:
    db, model = transaction.db, transaction.model
    change = history.next_to_undo(db)
    _require_expected(change, expected, "undone")
    if change is None or change.state == "final":
        model.require_editable("undo a lesson")
    if change is None:
        hint = f" {_OLDER_LESSON}" if model.contents.lessons_labels["lesson"].any() else ""
        raise NothingToUndo(f"There is no change to undo.{hint}")
    if change.state == "final":
        raise NothingToUndo(
            f"The last change cannot be undone, as its images are erased. {_OLDER_LESSON}"
        )
    history.set_state(db, change, "undone")
    transaction.change_id = change.id
    if change.kind == "learn":
        _note_what_stays(transaction, read_labels(db, "added = ?", [change.number]))


def redo(transaction: Transaction, expected: str | None) -> None:
    change = history.next_to_redo(transaction.db)
    _require_expected(change, expected, "redone")
    if change is None:
        raise NothingToUndo("There is no change to redo.")
    history.set_state(transaction.db, change, "done")
    transaction.change_id = change.id


def take_back(transaction: Transaction, lesson: int) -> None:
    """Become the model that was never given this lesson."""
    db, model = transaction.db, transaction.model
    model.require_editable("undo a lesson")
    rows = labels_of_lesson(model.contents.lessons_labels, lesson)
    last = history.next_to_undo(db)
    is_last = last is not None and (last.kind, last.state) == ("learn", "done")
    if last and is_last and lesson in read_labels(db, "added = ?", [last.number])["lesson"]:
        undo(transaction, None)
    else:
        transaction.begin("take back").remove(rows)
        _note_what_stays(transaction, rows)


def restore(transaction: Transaction, change_id: str) -> None:
    """The labels keep their lessons, so a label that was taught since still overrules them."""
    db, present = transaction.db, transaction.model.contents.lessons_labels
    found = [each for each in erasing.removed_images(db) if each.id.startswith(change_id)]
    if len(found) != 1:
        raise NothingToUndo(f"No removed images have the id {change_id!r}.")
    rows = erasing.labels_taken_by(db, found[0])
    known = set(present[["image", "lesson"]].tolist())
    missing = [key not in known for key in rows[["image", "lesson"]].tolist()]
    _require_same_region(transaction, found[0])
    white = history.options_set(db, history.WHITE_LEVEL).get(found[0].number)
    edit = transaction.begin("restore")
    edit.add(rows[missing])
    if white is not None and transaction.model.spec.data.white_level is None:
        edit.set_option(history.WHITE_LEVEL, white)


def labels_of_lesson(labels: np.ndarray, lesson: int) -> np.ndarray:
    numbers = [each for each in np.unique(labels["lesson"]).tolist() if each != NO_LESSON]
    if not numbers:
        raise NothingToUndo("The model has no lessons.")
    if lesson not in numbers:
        raise InputError(f"There is no lesson {lesson}. The model has: {some(numbers, 20)}.")
    return labels[labels["lesson"] == lesson]


def _require_same_region(transaction: Transaction, change: ChangeRecord) -> None:
    db = transaction.db
    in_force = {each.number for each in history.read_changes(db) if each.in_force}
    if not any(n >= change.number and n in in_force for n in history.options_set(db, NEW_REGION)):
        return
    crop = schema.fact(db, "settings")["data.crop"]
    for number, box in history.options_set(db, "data.crop").items():
        if number < change.number and (number in in_force or number == history.ALWAYS):
            crop = box
    if as_box(crop) != transaction.model.spec.data.crop:
        raise CropUndecided(
            f"These images were read with the crop {box_text(as_box(crop))}, and the model now "
            "reads another region. Teach them again, or set that crop first."
        )


def _require_expected(change: ChangeRecord | None, expected: str | None, verb: str) -> None:
    if expected is not None and (change is None or change.id != expected):
        raise NotLatest(f"That change cannot be {verb} now, because the model has changed since.")


def _note_what_stays(transaction: Transaction, rows: np.ndarray) -> None:
    """An image that another lesson also taught stays, as if this one had never been given."""
    labels = transaction.model.contents.lessons_labels
    others = labels[~np.isin(labels["id"], rows["id"])]
    taught = set(rows[["image", "class"]].tolist())
    others = others[np.isin(others["image"], rows["image"])]
    others = others[[key in taught for key in others[["image", "class"]].tolist()]]
    if len(others):
        numbers = [str(each) for each in np.unique(others["lesson"]) if each != NO_LESSON]
        text = f"{len(np.unique(others['image'])):,} of the images stay, as they were taught twice."
        if numbers:
            text += f" To remove them, undo these lessons too: {some(numbers, 20)}."
        transaction.notices.append(Notice("images stay", text, numbers))
