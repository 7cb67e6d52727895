"""Exact changes to what a model was taught."""

from collections.abc import Iterable, Set
from sqlite3 import Connection
from typing import Any

import numpy as np

from everlearn.classifier.errors import ClassExists
from everlearn.classifier.lookup import find_taught
from everlearn.classifier.model import Model
from everlearn.classifier.session import Transaction
from everlearn.core.errors import InputError, unknown_name
from everlearn.data.readers.in_memory import label_text
from everlearn.store import erasing, history, schema
from everlearn.store.contents import read_images, read_labels


class Choice:
    """Labels that are in one of `classes`, or are of one of `images` (under `label`, if given)."""

    def __init__(
        self,
        db: Connection,
        model: Model,
        classes: Any,
        images: Any,
        label: Any,
        removed_too: bool = False,
        kept: Set[bytes] = frozenset(),
    ) -> None:
        contents = self._contents = model.contents
        known = contents.class_ids if removed_too else contents.classes
        names = [label_text(name) for name in _listed(classes)]
        only = None if label is None else label_text(label)
        for name in [*names, *filter(None, [only])]:
            if name not in known:
                model.require_classes()
                raise unknown_name("class", name, contents.classes)
        self.class_ids = contents.ids_of(names)
        self.images: list[int] = []
        self._only = None if only is None else contents.ids_of([only])
        self.kept: set[bytes] = set()
        if images is not None:
            among = None if removed_too else contents.taught["image"]
            self.images, self.kept = find_taught(read_images(db, among), images, kept)
        if not names and not self.images and not self.kept:
            raise InputError("Name the classes or the images.")
        if only is not None and not self._named(contents.taught).any():
            raise InputError(f"None of the named images is in the class {only!r}.")

    @property
    def taught(self) -> np.ndarray:
        """The chosen ones of the labels that count."""
        return self.exactly(self._contents.taught)

    def exactly(self, labels: np.ndarray) -> np.ndarray:
        return labels[self._matches(labels)]

    def among(self, labels: np.ndarray) -> np.ndarray:
        """Those that match, and all of an image that would have no class left.

        Otherwise a label that a later lesson overruled would count again.
        """
        taught = self._contents.taught
        staying = taught["image"][~self._matches(taught)]
        leaving = np.setdiff1d(self.taught["image"], staying)
        return labels[self._matches(labels) | np.isin(labels["image"], leaving)]

    def _matches(self, labels: np.ndarray) -> np.ndarray:
        return np.isin(labels["class"], self.class_ids) | self._named(labels)

    def _named(self, labels: np.ndarray) -> np.ndarray:
        named = np.isin(labels["image"], self.images)
        return named if self._only is None else named & np.isin(labels["class"], self._only)


def remove(transaction: Transaction, choice: Choice) -> int:
    transaction.begin("remove").remove(choice.among(transaction.model.contents.lessons_labels))
    return len(choice.taught)


def relabel(transaction: Transaction, choice: Choice, to: str) -> int:
    contents = transaction.model.contents
    moved = len(choice.taught) - contents.names_of(choice.taught).count(to)
    if moved:
        edit, rows = transaction.begin("relabel"), choice.among(contents.lessons_labels)
        edit.remove(rows)
        # A correction is the latest word on its image, also in a merge. One that leaves another
        # of the image's labels alone must not overrule that.
        staying = np.isin(contents.taught["id"], choice.taught["id"], invert=True)
        is_whole = ~np.isin(rows["image"], contents.taught["image"][staying])
        order = np.unique(rows["turn"][is_whole], return_inverse=True)[1]
        rows["turn"][is_whole] = history.next_turn(contents.labels) + order
        rows["class"] = history.class_ids(transaction.db, contents.class_ids, [to])[to]
        edit.add(rows)
    return moved


def rename(transaction: Transaction, old: str, new: str, join: bool) -> None:
    model = transaction.model
    if new == old:
        return
    if is_taken := new in model.classes:
        if not join:
            raise ClassExists(
                f"There is already a class {new!r}. Choose another name, or join the two classes "
                "with --join (in Python, join=True)."
            )
        model.require_editable("join classes")
    transaction.begin("join" if is_taken else "rename").rename(model.contents.ids_of([old]), new)


def keep_only(db: Connection, labels: np.ndarray) -> None:
    """Turn a copy of a model into one that was only ever given these labels."""
    erasing.erase_history(db)
    erasing.erase(db, np.setdiff1d(read_labels(db, "TRUE")["id"], labels["id"]).tolist())
    db.execute("DELETE FROM facts WHERE key = 'fit'")
    schema.revise(db)


def _listed(classes: Any) -> Iterable[Any]:
    is_scalar = getattr(classes, "ndim", None) == 0  # such a tensor claims to be iterable
    if isinstance(classes, str) or not isinstance(classes, Iterable) or is_scalar:
        return () if classes is None else [classes]
    return classes
