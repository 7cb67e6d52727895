"""The sums of a model that lists no images, and the few embeddings that calibrate it.

Every image has the weight 1. Its near-duplicates in other lessons are not known, and a weight
that depended on the lesson would let the order of teaching matter.
"""

from dataclasses import dataclass
from sqlite3 import Connection
from typing import Self

import numpy as np

from everlearn.classifier.fitting import positions_in
from everlearn.heads.sums import Sums
from everlearn.store import features

_SAMPLE = 500


@dataclass(frozen=True, eq=False)
class FixedSums:
    sums: Sums
    classes: np.ndarray
    """The id of each class of `sums`."""
    embeddings: np.ndarray
    """Of the images with the lowest `ranks`, whatever order they came in."""
    labels: np.ndarray
    ranks: np.ndarray

    @classmethod
    def read(cls, db: Connection, empty: Sums, width: int) -> Self:
        arrays, none = features.read_arrays(db, "fixed.members."), np.zeros(0, np.int64)
        return cls(
            empty.restored(features.read_arrays(db, "fixed.sums.")) if arrays else empty,
            arrays.get("classes", none),
            arrays.get("embeddings", np.zeros((0, width), np.float16)),
            arrays.get("labels", none),
            arrays.get("ranks", none),
        )

    def write(self, db: Connection) -> None:
        members = {key: value for key, value in vars(self).items() if key != "sums"}
        features.write_arrays(db, members, "fixed.members.")
        features.write_arrays(db, self.sums.arrays(), "fixed.sums.")

    def plus(self, embeddings: np.ndarray, labels: np.ndarray, ranks: np.ndarray) -> Self:
        """`labels` are class ids."""
        classes, sums = self._grown(labels)
        sums = sums.plus(embeddings, np.searchsorted(classes, labels), np.ones(len(labels)))
        return self._with(sums, classes, embeddings, labels, ranks)

    def merged(self, other: Self) -> Self:
        """The other's class ids must be those of this model."""
        classes, sums = self._grown(other.classes)
        sums = sums.merged(other.sums, np.searchsorted(classes, other.classes))
        return self._with(sums, classes, other.embeddings, other.labels, other.ranks)

    def _grown(self, labels: np.ndarray) -> tuple[np.ndarray, Sums]:
        classes = np.union1d(self.classes, labels)
        return classes, self.sums.with_classes(positions_in(self.classes, classes))

    def _with(self, sums: Sums, classes: np.ndarray, *sample: np.ndarray) -> Self:
        embeddings, labels, ranks = sample
        ranks = np.concatenate([self.ranks, ranks])
        kept = ranks.argsort(stable=True)[:_SAMPLE]
        embeddings = np.concatenate([self.embeddings, embeddings.astype(np.float16)])[kept]
        labels = np.concatenate([self.labels, labels])[kept]
        return type(self)(sums, classes, embeddings, labels, ranks[kept])
