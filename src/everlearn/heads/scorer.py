"""A model's answers: its heads, fused and calibrated."""

from collections.abc import Iterator

import numpy as np

from everlearn.heads.calibration import Calibration
from everlearn.heads.familiarity import TINY
from everlearn.heads.fusion import Fusion, log_softmax
from everlearn.heads.held_out import Compared, compare, held_out
from everlearn.heads.solution import unit_length
from everlearn.heads.sums import Sums, batches

_ROWS_AT_ONCE = 256


class Scorer:
    """It never changes, so any number of threads may share it. There must be a class."""

    def __init__(self, sums: Sums, calibration: Calibration) -> None:
        self.sums, self.calibration = sums, calibration
        self.fusion = Fusion.of(sums, calibration.factors)
        # The chance that n images all missed one half of their class.
        self.doubts = 0.5**sums.counts

    def __call__(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities shaped (image, class), and each image's familiarity."""
        probabilities = np.empty((len(embeddings), len(self.sums.counts)), np.float32)
        familiarity = np.empty(len(embeddings), np.float32)
        for rows in batches(np.arange(len(embeddings)), _ROWS_AT_ONCE):
            logits, familiarity[rows] = self._judge(compare(self.sums, embeddings[rows]))
            probabilities[rows] = np.exp(logits)
        return probabilities, familiarity

    def held_out(
        self, embeddings: np.ndarray, labels: np.ndarray, folds: np.ndarray, weights: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Rows, with their logits and familiarity had their fold not been taught.

        A fold lies within one class. The fold -1 is not scored, nor one that is its whole class.
        """
        for rows, compared in held_out(self.sums, embeddings, labels, folds, weights):
            yield rows, *self._judge(compared)

    def gradient(self, embedding: np.ndarray, label: int) -> np.ndarray:
        """Of the class's fused score, by the embedding."""
        parts = []
        views = zip(self.sums.solutions, self.sums.split(embedding), self.fusion.scale, strict=True)
        for solution, columns, scale in views:
            by_features = solution.linear()[0][:, label] * scale[label]
            parts.append(_by_columns(by_features, columns.astype(np.float64), solution.projection))
        return np.concatenate(parts).astype(np.float32)

    def whitened(self, embeddings: np.ndarray) -> np.ndarray:
        """Rows to group. What varies within the taught classes, such as light, counts for less."""
        pairs = zip(self.sums.solutions, self.sums.split(embeddings), strict=True)
        points = (solution.whiten(columns) for solution, columns in pairs)
        return self._joined(each - each.mean(0) for each in points)

    def unit_vectors(self, embeddings: np.ndarray) -> np.ndarray:
        """Their inner product is the weighted mean of the views' cosines about the taught mean."""
        images = self.sums.counts.sum() + 1  # 1 keeps a lone image off the mean
        totals = [part.sums.sum(0)[: len(part.projection)] for part in self.sums.views.values()]
        centre = (np.concatenate(totals) / images).astype(np.float32)
        return self._joined(iter(self.sums.split(embeddings - centre)))

    def _judge(self, compared: Compared) -> tuple[np.ndarray, np.ndarray]:
        """Log probabilities, and familiarity."""
        logits, familiarity = self.fusion(compared.scores), self.calibration.familiarity
        doubt = self.doubts[logits.argmax(1)] * familiarity.remoteness(logits, compared.distances)
        return _capped(log_softmax(logits), doubt), familiarity(logits, compared.distances)

    def _joined(self, views: Iterator[np.ndarray]) -> np.ndarray:
        pairs = zip(views, self.calibration.view_weights.values(), strict=True)
        return np.hstack([(unit_length(view) * w**0.5).astype(np.float32) for view, w in pairs])


def _capped(log_probabilities: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    """Mixed with an even guess, so that the best class keeps at most 1 − doubt of its lead."""
    even = 1 / log_probabilities.shape[1]
    lead = np.exp(log_probabilities.max(1)) - even
    kept = np.minimum((1 - doubt) * (1 - even) / np.maximum(lead, TINY), 1)[:, None]
    with np.errstate(divide="ignore"):
        return np.logaddexp(np.log(kept) + log_probabilities, np.log((1 - kept) * even))


def _by_columns(gradient: np.ndarray, x: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """The chain rule through the features [x, |x| h / |h|], where h = relu(x P)."""
    direct, random = gradient[: len(x)], gradient[len(x) :]
    hidden = np.maximum(x @ projection, 0)
    if not hidden.any():
        return direct
    along = random @ unit_length(hidden)
    across = (random - along * unit_length(hidden)) * (hidden > 0) / np.linalg.norm(hidden)
    return direct + along * unit_length(x) + np.linalg.norm(x) * (projection @ across)
