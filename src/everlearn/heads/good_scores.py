"""A threshold from good images alone: their scores are taken to be log-normal."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

FALSE_REJECTS = 0.02
ENOUGH_IMAGES = 10

# What is typical of products, for a class with too few images to show its own.
_USUAL_SCORE, _USUAL_SPREAD, _PRIOR_IMAGES = 0.28, 0.15, 2


class GoodScores(NamedTuple):
    """How the logarithm of a new good image's score is distributed."""

    mean: float
    spread: float
    images: int
    """How many different images show this."""

    @classmethod
    def fit(cls, held_out_scores: Sequence[float]) -> Self:
        logs, count = np.log(held_out_scores), len(held_out_scores)
        if not count:
            return cls(math.log(_USUAL_SCORE), _USUAL_SPREAD, 1)
        squares = np.square(logs - logs.mean()).sum() + _PRIOR_IMAGES * _USUAL_SPREAD**2
        variance = squares / (count - 1 + _PRIOR_IMAGES) * (1 + 1 / count)
        return cls(float(logs.mean()), math.sqrt(variance), count)

    def threshold(self, false_rejects: float) -> float:
        """The score that this share of good images exceeds."""
        z = NormalDist().inv_cdf(1 - false_rejects)
        # Student's t, to the first order: a spread that few images show is itself uncertain.
        t = z + (z**3 + z) / (4 * (self.images - 1 + _PRIOR_IMAGES))
        return math.exp(self.mean + t * self.spread)
