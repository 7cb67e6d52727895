"""The heads' sums over the taught images, at a cost that follows what has changed.

Near-duplicates are grouped class by class, so only a class that a change touched is grouped
again. The sums start from the nearest ones at hand, in memory or in the file's checkpoint, and
only the images that differ are added or subtracted.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from everlearn.classifier.embedding import Embedder
from everlearn.heads.duplicates import near_duplicates, numbered, weights_of
from everlearn.heads.sums import Sums
from everlearn.store import features
from everlearn.store.contents import Contents

# Adding this many images up again is quick enough to do whenever the model is opened.
_BEHIND_AT_MOST = 1500
_ROWS_AT_ONCE = 4096


class Summed(NamedTuple):
    """Sums, and exactly what is in them: each image's reading, class id and weight."""

    sums: Sums
    classes: np.ndarray
    readings: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def difference(self, other: "Summed") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The readings, class ids and weights to add, to get from `other` to these."""
        # Most rows are where they were, and leaving them out spares sorting them.
        start = 0
        if shared := min(len(self.readings), len(other.readings)):
            columns = zip(self[2:], other[2:], strict=True)
            same = np.all([ours[:shared] == theirs[:shared] for ours, theirs in columns], axis=0)
            start = shared if same.all() else int(same.argmin())
        readings = np.concatenate([self.readings[start:], other.readings[start:]])
        labels = np.concatenate([self.labels[start:], other.labels[start:]])
        weights = np.concatenate([self.weights[start:], -other.weights[start:]])
        pairs = numbered(labels, readings)
        first = np.unique(pairs, return_index=True)[1]
        totals = np.bincount(pairs, weights, len(first))
        return readings[first[totals != 0]], labels[first[totals != 0]], totals[totals != 0]


@dataclass(frozen=True, eq=False)
class Groups:
    """The near-duplicates among `Contents.taught`."""

    contents: Contents
    leaders: np.ndarray
    """For each row, the lowest reading in its group."""

    @cached_property
    def numbers(self) -> np.ndarray:
        """For each row, a number that only its group has."""
        return numbered(self.contents.targets, self.leaders)

    @cached_property
    def weights(self) -> np.ndarray:
        taught, weights = self.contents.taught, np.ones(len(self.leaders))
        for label in np.unique(taught["class"][self.leaders != taught["reading"]]).tolist():
            rows = self.by_class[label]
            weights[rows] = weights_of(self.leaders[rows])
        return weights

    @classmethod
    def read(cls, db: Connection, contents: Contents) -> "Groups":
        """The file lists only the images that are not the leader of their group."""
        taught, listed = contents.taught, db.execute("SELECT * FROM duplicates")
        leader_of = {(label, reading): leader for label, reading, leader in listed}
        leaders = taught["reading"].copy()
        rows = np.flatnonzero(np.isin(leaders, [reading for _, reading in leader_of]))
        keys = taught[["class", "reading"]][rows].tolist()
        leaders[rows] = [leader_of.get(key, key[1]) for key in keys]
        return cls(contents, leaders)

    @classmethod
    def find(
        cls, db: Connection, contents: Contents, embedder: Embedder, earlier: "Groups | None"
    ) -> "Groups":
        taught = contents.taught
        found = cls(contents, leaders := taught["reading"].copy())
        for label, rows in found.by_class.items():
            readings = taught["reading"][rows]
            old = earlier.by_class.get(label, rows[:0]) if earlier else None
            if earlier and np.array_equal(earlier.contents.taught["reading"][old], readings):
                leaders[rows] = earlier.leaders[old]
                continue
            embeddings, ranks = embedder.stored(db, readings), ranks_of(taught["image"][rows])
            groups = near_duplicates(embeddings, ranks, embedder.encoding.views)
            _, first, group = np.unique(groups, return_index=True, return_inverse=True)
            leaders[rows] = readings[first][group]
        return found

    @cached_property
    def by_class(self) -> dict[int, np.ndarray]:
        """Each class's rows, in the order of their readings."""
        taught = self.contents.taught
        order = np.lexsort((taught["reading"], taught["class"]))
        labels, starts = np.unique(taught["class"][order], return_index=True)
        return dict(zip(labels.tolist(), np.split(order, starts[1:]), strict=False))

    def write(self, db: Connection) -> None:
        taught = self.contents.taught
        rows = np.stack([taught["class"], taught["reading"], self.leaders], 1)
        wanted = set(map(tuple, rows[rows[:, 1] != rows[:, 2]].tolist()))
        present = {tuple(row): id for id, *row in db.execute("SELECT rowid, * FROM duplicates")}
        stale = [[id] for row, id in present.items() if row not in wanted]
        db.executemany("DELETE FROM duplicates WHERE rowid = ?", stale)
        db.executemany("INSERT INTO duplicates VALUES (?, ?, ?)", sorted(wanted - present.keys()))


def ranks_of(images: np.ndarray) -> np.ndarray:
    """From the images' digests, to choose among them in a way that order cannot change."""
    return (images.astype(np.uint64) >> np.uint64(8)).astype(np.int64)


def add_up(
    db: Connection, groups: Groups, embedder: Embedder, empty: Sums, earlier: Summed | None
) -> Summed:
    contents = groups.contents
    taught = contents.taught
    goal = Summed(empty, contents.outputs, taught["reading"], taught["class"], groups.weights)
    if earlier is not None and _can_reach(db, goal, earlier):
        start = earlier
    elif (checkpoint := _checkpoint(db, empty)) is not None and _can_reach(db, goal, checkpoint):
        start = checkpoint
    else:
        start = nothing(empty)
    readings, labels, weights = goal.difference(start)
    if not len(readings):
        return goal._replace(sums=start.sums)
    # A class that is gone altogether is dropped last, as its images must first leave the scatter.
    classes = np.union1d(start.classes, goal.classes)
    sums = start.sums.with_classes(positions_in(start.classes, classes))
    for first in range(0, len(readings), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        embeddings = embedder.stored(db, readings[part])
        sums = sums.plus(embeddings, np.searchsorted(classes, labels[part]), weights[part])
    return goal._replace(sums=sums.with_classes(positions_in(classes, goal.classes)))


def keep_checkpoint(db: Connection, summed: Summed) -> None:
    """Write the sums if opening the model would otherwise have much to add up."""
    members = features.read_arrays(db, "checkpoint.members.")
    behind = Summed(summed.sums, **members) if members else nothing(summed.sums)
    if len(summed.difference(behind)[0]) > _BEHIND_AT_MOST:
        members = {key: value for key, value in summed._asdict().items() if key != "sums"}
        features.write_arrays(db, members, "checkpoint.members.")
        features.write_arrays(db, summed.sums.arrays(), "checkpoint.sums.")


def positions_in(present: np.ndarray, wanted: np.ndarray) -> list[int | None]:
    positions = {label: position for position, label in enumerate(present.tolist())}
    return [positions.get(label) for label in wanted.tolist()]


def _checkpoint(db: Connection, empty: Sums) -> Summed | None:
    if not (members := features.read_arrays(db, "checkpoint.members.")):
        return None
    return Summed(empty.restored(features.read_arrays(db, "checkpoint.sums.")), **members)


def _can_reach(db: Connection, goal: Summed, start: Summed) -> bool:
    """Starting afresh is better if most has changed, and the only way if an image was erased."""
    readings, _, weights = goal.difference(start)
    leaving = set(readings[weights < 0].tolist())
    is_near = len(readings) < len(goal.readings)
    return is_near and features.readings_with(db, features.EMBEDDING, leaving) == leaving


def nothing(empty: Sums) -> Summed:
    none = np.zeros(0, np.int64)
    return Summed(empty, none, none, none, np.zeros(0))


def groups_within_classes(
    embeddings: np.ndarray, labels: np.ndarray, ranks: np.ndarray, views: Mapping[str, int]
) -> np.ndarray:
    """A group number for each of some images that are at hand."""
    groups = np.zeros(len(labels), np.int64)
    for label in np.unique(labels):
        rows = labels == label
        groups[rows] = near_duplicates(embeddings[rows], ranks[rows], views)
    return numbered(labels, groups)
