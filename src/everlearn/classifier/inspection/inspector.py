"""From images to verdicts, for inspecting models and for their exports."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from everlearn.classifier.errors import NothingRead
from everlearn.classifier.predicting import Predictor, Scores, check_options
from everlearn.classifier.reading import Framing, Reader
from everlearn.classifier.results import Inspection, Spot
from everlearn.core.cores import available_cores
from everlearn.data.items import Item
from everlearn.encoders.patches import Detail, in_patches
from everlearn.encoders.session import on_all_cores

T = TypeVar("T")

_MOST_SPOTS = 10


class Look(NamedTuple):
    """What a model makes of one image."""

    scores: Scores
    """For a batch of that one image."""
    anomaly: float
    """Against the best class. 1 is its threshold."""
    anomalies: np.ndarray
    """A map of (rows, columns)."""
    embedding: np.ndarray | None = None


@dataclass(frozen=True)
class Inspector(Predictor):
    look: Callable[[np.ndarray, Detail], Look] = field(kw_only=True)
    """Takes both of `framed`'s results."""

    def predict(
        self,
        items: Sequence[Item],
        reader: Reader,
        top: int = 1,
        unknown_threshold: float | None = None,
    ) -> Iterator[tuple[Item, Inspection]]:
        for item, answer, _ in self.inspect(items, reader, top, unknown_threshold):
            yield item, answer

    def inspect(
        self,
        items: Sequence[Item],
        reader: Reader,
        top: int = 1,
        unknown_threshold: float | None = None,
    ) -> Iterator[tuple[Item, Inspection, Look]]:
        check_options(top, unknown_threshold)
        answered = False
        for row, look in each_framed(items, self.framing, reader, "Inspecting", self.look):
            answered = True
            yield items[row], self.verdict(items[row].name, look, top, unknown_threshold), look
        if items and not answered:
            raise NothingRead

    def verdict(
        self, path: str, look: Look, top: int = 1, unknown_threshold: float | None = None
    ) -> Inspection:
        (answer,) = self.answers([path], look.scores, top, unknown_threshold)
        defective = look.anomaly > 1
        is_sure = answer.confidence >= self.confidence_threshold
        if not defective and is_sure and unknown_threshold is None:
            # Every patch of it is like that product's, so it is no stranger.
            answer = replace(answer, label=answer.top[0].label)
        spots = find_spots(look.anomalies) if defective else []
        return Inspection(**vars(answer), anomaly=look.anomaly, defective=defective, spots=spots)


def framed(framing: Framing, item: Item) -> tuple[np.ndarray, Detail]:
    """The square that is classified, and the image in its own proportions, which is inspected."""
    assert framing.detail is not None
    region = framing.decoded(item)
    return framing.square(region), in_patches(region, framing.detail)


def each_framed(
    items: Sequence[Item],
    framing: Framing,
    reader: Reader,
    title: str,
    work: Callable[[np.ndarray, Detail], T],
) -> Iterator[tuple[int, T]]:
    """Each readable item's position and result. Every core takes an image."""
    batch: dict[int, tuple[np.ndarray, Detail]] = {}

    def results() -> list[tuple[int, T]]:
        found = on_all_cores(lambda row: (row, work(*batch[row])), list(batch))
        batch.clear()
        return found

    at_once = 4 * available_cores()
    for row, pixels in reader.each(items, lambda item: framed(framing, item), title):
        batch[row] = pixels
        if len(batch) == at_once:
            yield from results()
            reader.report(row + 1, len(items))
    yield from results()
    reader.report(len(items), len(items))


def find_spots(anomalies: np.ndarray) -> list[Spot]:
    """A box around each group of touching patches that are over the threshold, worst first."""
    height, width = anomalies.shape
    left_over = set(map(tuple, np.argwhere(anomalies > 1).tolist()))
    spots = []
    while left_over:
        group = [left_over.pop()]
        for row, column in group:  # it grows as it is walked
            around = {(row + down, column + across) for down in (-1, 0, 1) for across in (-1, 0, 1)}
            group += around & left_over
            left_over -= around
        rows, columns = zip(*group, strict=True)
        left, right = min(columns) / width, (max(columns) + 1) / width
        top, bottom = min(rows) / height, (max(rows) + 1) / height
        spots.append(Spot([left, top, right, bottom], float(anomalies[rows, columns].max())))
    return sorted(spots, key=lambda spot: (-spot.anomaly, spot.box))[:_MOST_SPOTS]
