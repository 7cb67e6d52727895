"""What a model was taught: its classes, its lessons, and a row for each image under each label."""

import json
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from everlearn.classifier.reading import DIGEST_BYTES
from everlearn.classifier.results import Lesson, Sample

BEFORE_LESSONS = 0
"""Stands for the lesson of the images in a file of format 1. It cannot be undone."""

Key = tuple[bytes, str]
"""An image's digest and its class."""


class Row(NamedTuple):
    digest: bytes
    label: str
    lessons: tuple[int, ...] = (BEFORE_LESSONS,)
    """Every lesson that had the image, oldest first. It stays while one of them does."""
    name: str | None = None
    thumbnail: bytes = b""

    @property
    def key(self) -> Key:
        return self.digest, self.label

    @property
    def id(self) -> str:
        return self.digest[:8].hex()

    def sample(self) -> Sample:
        return Sample(self.id, self.name, self.label, self.lessons[0] or None)


class LessonRecord(NamedTuple):
    number: int
    time: str
    note: str | None
    key: str
    """Identifies the lesson in every copy of the model, whatever its number there."""


@dataclass(frozen=True)
class Index:
    classes: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()
    lessons: tuple[LessonRecord, ...] = ()
    next_lesson: int = 1

    @classmethod
    def of_lesson(cls, rows: Iterable[Row], note: str | None) -> Self:
        rows = tuple(row._replace(lessons=(1,)) for row in rows)
        time = datetime.now(UTC).isoformat(timespec="seconds")
        lesson = LessonRecord(1, time, note, uuid.uuid4().hex)
        return cls(tuple(dict.fromkeys(row.label for row in rows)), rows, (lesson,), 2)

    @cached_property
    def labels(self) -> Tensor:
        return self.numbers(row.label for row in self.rows)

    @cached_property
    def positions(self) -> dict[Key, int]:
        return {row.key: position for position, row in enumerate(self.rows)}

    @cached_property
    def ranks(self) -> Tensor:
        """A number from each row's digest, to choose samples in a way that order cannot change."""
        return ranks_of([row.digest for row in self.rows])

    def numbers(self, names: Iterable[str]) -> Tensor:
        numbers = {name: number for number, name in enumerate(self.classes)}
        return torch.tensor([numbers[name] for name in names], dtype=torch.int64)

    @cached_property
    def thumbnails(self) -> dict[str, bytes]:
        return {row.id: row.thumbnail for row in self.rows if row.thumbnail}

    def of(self, lesson: int) -> list[Row | None]:
        """For `rewritten`: only what this lesson had."""
        return [r._replace(lessons=(lesson,)) if lesson in r.lessons else None for r in self.rows]

    def history(self) -> list[Lesson]:
        brought: dict[int, Counter[str]] = {lesson.number: Counter() for lesson in self.lessons}
        for row in self.rows:
            if row.lessons[0] != BEFORE_LESSONS:
                brought[row.lessons[0]][row.label] += 1
        return [Lesson(*lesson[:3], dict(brought[lesson.number])) for lesson in self.lessons]

    def joined(self, other: "Index") -> tuple[Self, list[int]]:
        """With the other's lessons and rows, and the positions there of the rows that are new."""
        numbers = {lesson.key: lesson.number for lesson in self.lessons}
        unseen = (lesson for lesson in other.lessons if lesson.key not in numbers)
        lessons = [each._replace(number=n) for n, each in enumerate(unseen, self.next_lesson)]
        numbers |= {lesson.key: lesson.number for lesson in lessons}
        here = {BEFORE_LESSONS: BEFORE_LESSONS} | {e.number: numbers[e.key] for e in other.lessons}
        rows, new = list(self.rows), []
        for position, row in enumerate(other.rows):
            row = row._replace(lessons=tuple(sorted(here[number] for number in row.lessons)))
            if (known := self.positions.get(row.key)) is None:
                rows.append(row)
                new.append(position)
            else:
                rows[known] = _one_row(rows[known], row)
        classes = tuple(dict.fromkeys([*self.classes, *other.classes]))
        following = self.next_lesson + len(lessons)
        return type(self)(classes, tuple(rows), (*self.lessons, *lessons), following), new

    def rewritten(self, rows: Iterable[Row | None]) -> tuple[Self, list[int]]:
        """With each row replaced, or removed by None, and the old positions of those that stay.

        Rows that become equal are joined. A class or a lesson that has no row left goes too.
        """
        kept: dict[Key, Row] = {}
        positions = []
        for position, row in enumerate(rows):
            if row is not None and row.key in kept:
                kept[row.key] = _one_row(kept[row.key], row)
            elif row is not None:
                kept[row.key] = row
                positions.append(position)
        used = dict.fromkeys(row.label for row in kept.values())
        numbers = {number for row in kept.values() for number in row.lessons}
        index = replace(
            self,
            classes=tuple(name for name in dict.fromkeys([*self.classes, *used]) if name in used),
            rows=tuple(kept.values()),
            lessons=tuple(lesson for lesson in self.lessons if lesson.number in numbers),
        )
        return index, positions

    def renamed(self, old: str, new: str) -> Self:
        rows = tuple(row._replace(label=new) if row.label == old else row for row in self.rows)
        return replace(self, classes=tuple(new if c == old else c for c in self.classes), rows=rows)

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Whatever grows with the images is a tensor, because a file's header has a limit."""
        digests = _tensor(b"".join(row.digest for row in self.rows)).view(-1, DIGEST_BYTES)
        tensors = {"images.digests": digests, "images.labels": self.labels}
        if self.rows:
            notes = [self.lessons, [(r.lessons, r.name, len(r.thumbnail)) for r in self.rows]]
            tensors["images.notes"] = _tensor(json.dumps(notes, separators=(",", ":")).encode())
            tensors["images.thumbnails"] = _tensor(b"".join(row.thumbnail for row in self.rows))
        return tensors, {"classes": self.classes, "next_lesson": self.next_lesson}

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> Self:
        classes, labels = tuple(metadata["classes"]), tensors["images.labels"].tolist()
        if len({name for name in classes if isinstance(name, str)}) != len(classes):
            raise ValueError("its classes are inconsistent")
        if not set(labels) <= set(range(len(classes))):
            raise ValueError("an image belongs to no class")
        digests = _pieces(tensors["images.digests"], [DIGEST_BYTES] * len(labels))
        rows = [Row(digest, classes[label]) for digest, label in zip(digests, labels, strict=True)]
        lessons = []
        if "images.notes" in tensors:
            lessons, notes = json.loads(tensors["images.notes"].numpy().tobytes())
            pictures = _pieces(tensors["images.thumbnails"], [size for *_, size in notes])
            rows = [
                Row(*row[:2], tuple(numbers), name, picture)
                for row, (numbers, name, _), picture in zip(rows, notes, pictures, strict=True)
            ]
        records = tuple(LessonRecord(*lesson) for lesson in lessons)
        known = {BEFORE_LESSONS, *(record.number for record in records)}
        if not all(row.lessons and known.issuperset(row.lessons) for row in rows):
            raise ValueError("an image belongs to no lesson")
        return cls(classes, tuple(rows), records, int(metadata.get("next_lesson", 1)))


def ranks_of(digests: Sequence[bytes]) -> Tensor:
    return torch.tensor([int.from_bytes(digest[:7]) for digest in digests], dtype=torch.int64)


def _one_row(first: Row, second: Row) -> Row:
    lessons = tuple(sorted({*first.lessons, *second.lessons}))
    return Row(*first.key, lessons, first.name or second.name, first.thumbnail or second.thumbnail)


def _tensor(content: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())


def _pieces(tensor: Tensor, sizes: list[int]) -> list[bytes]:
    content = tensor.numpy().tobytes()
    if sum(sizes) != len(content):
        raise ValueError("its list of images is inconsistent")
    return [content[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
