"""Familiarity: the share of a class's new images that would lie further from it than this one."""

from typing import NamedTuple, Self

import numpy as np

from everlearn.heads.sums import Sums


class Familiarity(NamedTuple):
    weights: np.ndarray
    usual: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(
        cls,
        sums: Sums,
        view_weights: np.ndarray,
        logits: np.ndarray,
        distances: np.ndarray,
        labels: np.ndarray,
        shares: np.ndarray,
        unseen: np.ndarray,
    ) -> Self:
        if not len(labels):
            usual = np.log([1 + each.noise for each in sums.solutions]) @ view_weights
            return cls(view_weights, np.array(usual), np.array(0.3))
        values = _log_distances(logits, distances) @ view_weights
        usual = np.average(values, weights=shares)
        variance = (shares @ np.square(values - usual) + 0.05) / shares.sum()
        return cls(view_weights, np.array(usual), np.sqrt(variance))

    def __call__(self, logits: np.ndarray, distances: np.ndarray) -> np.ndarray:
        values = (_log_distances(logits, distances) @ self.weights - self.usual) / self.spread
        return (1 - 1e-6) * (0.5 - 0.5 * np.tanh(0.85 * values))


def _log_distances(logits: np.ndarray, distances: np.ndarray) -> np.ndarray:
    return np.log(distances[np.arange(len(logits)), :, logits.argmax(1)] + 1e-9)
