"""What a classifier's calls return. `dataclasses.asdict` gives the command line's JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Learned:
    added: int
    """Images that were new to their class."""
    repeated: int
    """Images that their class already had."""
    new_classes: list[str]
    conflicts: list[str]
    """A message for each image that now has several labels."""
    skipped: list[str]
    """A message for each image that could not be read."""


@dataclass(frozen=True)
class Guess:
    label: str
    confidence: float


@dataclass(frozen=True)
class Prediction:
    path: str
    """The file, or "image N" for the Nth image given in memory, from 0."""
    label: str | None
    """The best class, or None for an unknown image."""
    confidence: float
    """The probability of the best class, given that the image belongs to one."""
    familiarity: float
    """About what share of taught images look less like their class than this one does."""
    top: list[Guess]


@dataclass(frozen=True)
class ClassScore:
    images: int
    accuracy: float
    unknown: float
    """Percent of the images that the default threshold calls unknown."""
    taught: bool


@dataclass(frozen=True)
class Confusion:
    label: str
    predicted: str
    images: int


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    """Percent, by the best class, whether or not an image is unknown."""
    images: int
    calibration_error: float
    """Mean gap between confidence and accuracy over ten bins, in points."""
    classes: dict[str, ClassScore]
    confusions: list[Confusion]
    """Commonest first."""
    skipped: list[str]

    @classmethod
    def of(
        cls,
        labels: Sequence[str],
        predictions: Sequence[Prediction],
        taught: Sequence[str],
        skipped: list[str],
    ) -> Self:
        pairs = Counter(zip(labels, (each.top[0].label for each in predictions), strict=True))
        unknown: Counter[str] = Counter()
        gaps = [0.0] * 10
        for label, each in zip(labels, predictions, strict=True):
            unknown[label] += each.label is None
            right = each.top[0].label == label
            gaps[min(int(10 * each.confidence), 9)] += each.confidence - right
        classes = {
            name: ClassScore(
                n, 100 * pairs[name, name] / n, 100 * unknown[name] / n, name in taught
            )
            for name, n in sorted(Counter(labels).items())
        }
        ranked = sorted(pairs.items(), key=lambda entry: (-entry[1], entry[0]))
        return cls(
            accuracy=100 * sum(pairs[name, name] for name in classes) / len(labels),
            images=len(labels),
            calibration_error=100 * sum(map(abs, gaps)) / len(labels),
            classes=classes,
            confusions=[Confusion(*pair, n) for pair, n in ranked if pair[0] != pair[1]],
            skipped=skipped,
        )
