"""What the page's users note beside the model: classes without images, and labels found right."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from everlearn.classifier.results import Change
from everlearn.core.errors import EverlearnError
from everlearn.store.review import CONFIRMED, ReviewFile

_EMPTY = "empty class"


class Marks:
    """The model does not depend on them, so a file that cannot be read has none."""

    def __init__(self, file: ReviewFile) -> None:
        self._file = file
        self._were_empty: set[str] = set()

    def empty_classes(self, classes: Collection[str]) -> list[str]:
        return [name for name in self._read(_EMPTY) if name not in classes]

    def set_empty_classes(self, add: Iterable[str] = (), drop: Iterable[str] = ()) -> None:
        self._file.set_marks(_EMPTY, add, drop)

    def follow(self, change: Change, classes: Collection[str]) -> None:
        """A class's first images make it real, and undoing that lesson leaves it empty again."""
        filled = [name for name in self._read(_EMPTY) if name in classes]
        self._were_empty.update(filled)
        emptied = []
        if change.undone:
            emptied = [name for name in change.classes if name in self._were_empty - {*classes}]
        if filled or emptied:
            with suppress(EverlearnError):  # the change itself has been made
                self.set_empty_classes(emptied, filled)

    def confirmed(self) -> set[tuple[str, str]]:
        """Each image's id and label."""
        parts = (mark.partition(" ") for mark in self._read(CONFIRMED))
        return {(id, label) for id, _, label in parts}

    def confirm(self, ids: Iterable[str], label: str, confirmed: bool) -> None:
        marks = [f"{id} {label}" for id in ids]
        self._file.set_marks(CONFIRMED, add=marks if confirmed else (), drop=marks)

    def _read(self, kind: str) -> list[str]:
        with suppress(EverlearnError):
            return self._file.marks(kind)
        return []
