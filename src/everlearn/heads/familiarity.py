"""Familiarity: the share of a class's new images that would be stranger than this one.

An image is strange if it is far from its best class in any view, or scores low for it. With z for
standardising by the held-out images, d for a view's squared distance and w for its weight,

    distance    = log Σ w exp(k z(log d)) / k            a soft maximum over the views
    strangeness = z(distance) − min(z(best logit), 1)
    familiarity = the upper tail of a logistic distribution, fitted to the class's strangeness

A fitted distribution, unlike a rank, goes on falling beyond the last held-out image. A class of
one image or one recording has no new image to hold out, and gets its scale from `recordings`.
"""

from typing import NamedTuple, Self

import numpy as np

from everlearn.heads.fusion import balanced
from everlearn.heads.held_out import HeldOut, class_means
from everlearn.heads.recordings import are_recordings, expected_distances, kin_distance
from everlearn.heads.solution import noise_factor
from everlearn.heads.sums import Sums

SHARPNESS = 1.5
"""k"""
LOGISTIC = float(np.pi / np.sqrt(3))
"""The slope of a logistic distribution whose standard deviation is 1."""
UNDER_ONE = 1 - 1e-6
"""So that a threshold of 1 rejects every image."""
TINY = 1e-6
"""Keeps the logarithm of a distance finite."""
KIN_SPREAD = 0.11
"""In log distance. It is narrow, because unrelated images are not much further than kin."""

# In log distances: the usual spread of a class, the error of a guess, and the gap to a stray.
_USUAL_SPREAD, _GUESS_ERROR, _STRAY = 0.25, 0.38, 1.0
_NO_LIMIT = 1000.0  # JSON has no infinity
_EVEN_SHARE = 0.1
"""Of the views' weights. A view that tells no classes apart can still tell a stranger."""
_LEAST_LOGIT_SPREAD = 0.5
_IMAGES_FOR_OWN_SPREAD = 15


class Strangeness(NamedTuple):
    weights: np.ndarray
    usual: np.ndarray
    """Each view's mean log distance."""
    spreads: np.ndarray
    """And its standard deviation."""
    slopes: np.ndarray
    """By the distance and by the best logit."""
    ceiling: np.ndarray
    """A higher logit vouches for nothing more: images of another kind can score anything."""

    def __call__(self, logs: np.ndarray, best_logits: np.ndarray | float) -> np.ndarray:
        logits = np.minimum(best_logits, self.ceiling)
        return self.slopes[0] * self._distance(logs) + self.slopes[1] * logits

    @classmethod
    def measured(
        cls, weights: np.ndarray, logs: np.ndarray, best_logits: np.ndarray, shares: np.ndarray
    ) -> Self:
        usual, spreads = np.average(logs, 0, shares), _spread(logs, shares, _USUAL_SPREAD)
        # The logits were fitted to these images, and hardly vary if the classes lie far apart.
        logit_spread = np.hypot(_spread(best_logits, shares, 1), _LEAST_LOGIT_SPREAD)
        ceiling = np.average(best_logits, 0, shares) + logit_spread
        views = cls(weights, usual, spreads, np.zeros(2), ceiling)
        distance_spread = _spread(views._distance(logs), shares, 1)
        return views._replace(slopes=np.array([1 / distance_spread, -1 / logit_spread]))

    @classmethod
    def guessed(cls, weights: np.ndarray, usual: np.ndarray) -> Self:
        """In log distance. One view's guess is rough, so the soft maximum is almost a mean."""
        wide = 1.5
        return cls(weights, usual, np.full_like(usual, wide), np.array([wide, 0]), np.zeros(()))

    def _distance(self, logs: np.ndarray) -> np.ndarray:
        terms = SHARPNESS * (logs - self.usual) / self.spreads + np.log(self.weights)
        return np.logaddexp.reduce(terms, axis=1) / SHARPNESS


class Familiarity(NamedTuple):
    strangeness: Strangeness
    centres: np.ndarray
    """Each class's mean strangeness."""
    spreads: np.ndarray
    """And its standard deviation."""
    kin: np.ndarray
    """Each class's log distance in the first view, beyond which an image is of another kind."""

    def __call__(self, logits: np.ndarray, distances: np.ndarray) -> np.ndarray:
        best, logs = at_best(logits, distances)
        excess = (self.strangeness(logs, logits.max(1)) - self.centres[best]) / self.spreads[best]
        excess = np.maximum(excess, (logs[:, 0] - self.kin[best]) / KIN_SPREAD)
        return UNDER_ONE * np.exp(-np.logaddexp(0, LOGISTIC * excess))

    def remoteness(self, logits: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """From 0 on the best class's mean, to 1 at a new image's usual distance and beyond."""
        logs = at_best(logits, distances)[1] - self.strangeness.usual
        return np.exp(np.minimum(logs @ self.strangeness.weights / 2, 0))

    @classmethod
    def fit(cls, sums: Sums, view_weights: np.ndarray, held_out: HeldOut) -> Self:
        # On validation images, squared weights told untaught classes apart better.
        weights = view_weights**2 / np.sum(view_weights**2)
        weights = (1 - _EVEN_SHARE) * weights + _EVEN_SHARE / len(weights)
        classes, labels, shares = len(sums.counts), held_out.labels, held_out.shares
        best, logs = at_best(held_out.logits, held_out.distances)
        best_logits = held_out.logits.max(1)

        new = held_out.is_new & ~are_recordings(sums, held_out, weights)[labels]
        if classes == 1 and not new.any():  # nothing but its own frames can give a scale
            new, shares = np.ones_like(new), np.ones_like(shares)
        new &= ~_strays(logs @ weights, labels, shares)

        kin = np.full(classes, _NO_LIMIT)
        if shares[new].sum() > 1.5:
            strangeness = Strangeness.measured(weights, logs[new], best_logits[new], shares[new])
            values = strangeness(logs[new], best_logits[new])
            usual = strangeness.slopes[0] * weights @ (_USUAL_SPREAD / strangeness.spreads)
            centres, spreads = _by_class(values, best[new], shares[new], classes, usual)

            lone = sums.counts <= 1
            lone[labels], lone[labels[new]] = True, False
            guesses = np.log(expected_distances(sums, weights, lone) + TINY)
            # No further than in the other classes, had one of these only one image.
            limits = strangeness.usual + np.log(2 / noise_factor(sums.counts[lone, None]))
            logit = np.average(best_logits[new], weights=shares[new])
            centres[lone] = np.minimum(strangeness(guesses, logit), strangeness(limits, logit))
        else:
            lone = np.full(classes, True)
            if len(labels) or sums.counts.max() <= 1:
                guesses = np.log(expected_distances(sums, weights, lone) + TINY)
                kin = np.minimum(np.log(kin_distance(sums) + TINY), _NO_LIMIT)
            else:
                guesses = np.tile(_from_sums_alone(sums), (classes, 1))
            strangeness = Strangeness.guessed(weights, guesses.mean(0))
            centres, spreads = strangeness(guesses, 0), np.full(classes, _GUESS_ERROR)

        # No guess may call a recording's own frames strange.
        frames = class_means(strangeness(logs, best_logits), labels, shares, classes)
        centres[lone] = np.fmax(centres, frames)[lone]
        return cls(strangeness, centres, spreads, kin)


def at_best(logits: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's best class, and its log distance from that class in each view."""
    best = logits.argmax(1)
    return best, np.log(distances[np.arange(len(best)), :, best] + TINY)


def _strays(logs: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Images far beyond nine tenths of their class. One would open the class to anything."""
    limits = np.zeros(len(labels))
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        own = own[np.argsort(logs[own])]
        below = np.cumsum(shares[own]) - shares[own]
        limits[own] = np.interp(0.9 * below[-1], below, logs[own]) + _STRAY
    return logs > limits


def _by_class(
    values: np.ndarray, best: np.ndarray, shares: np.ndarray, classes: int, usual: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's centre and spread. One imagined image has the `usual` spread."""
    counts, means = np.bincount(best, shares, classes), class_means(values, best, shares, classes)
    overall, seen, images = np.nanmean(means), counts > 0, shares.sum()
    # Partial pooling: a class trusts its own images more, the more the classes really differ.
    within = (shares @ np.square(values - means[best]) + 1) / (max(images - seen.sum(), 0) + 1)
    between = max(np.nanvar(means) - within * np.mean(1 / counts[seen]), 0)
    trust = counts * between / (counts * between + within)
    centres = overall + trust * np.nan_to_num(means - overall)

    # Only the upper side counts, which is the longer one and holds the threshold.
    squares = 2 * np.square(np.maximum(values - centres[best], 0))
    shared = (balanced(shares, best) @ squares + usual**2) / images
    own = np.bincount(best, shares * squares, classes) + _IMAGES_FOR_OWN_SPREAD * shared
    own /= counts + _IMAGES_FOR_OWN_SPREAD
    # An estimate from few images is widened, about as Student's t would.
    widening = 1 + 1.5 * np.maximum(1 / images, trust / np.maximum(counts, 1))
    return centres, np.sqrt(np.maximum(own, shared)) * widening


def _from_sums_alone(sums: Sums) -> np.ndarray:
    """The taught images' own log distance in each view, corrected for their leverage."""
    noise = np.array([solution.noise for solution in sums.solutions])
    leverage = noise * [solution.metric.scatter_share for solution in sums.solutions]
    return np.log(noise / np.maximum(1 - leverage, 0.1) + TINY)


def _spread(values: np.ndarray, shares: np.ndarray, usual: float) -> np.ndarray:
    """Each column's standard deviation, with half an imagined image at the `usual` one."""
    squares = shares @ np.square(values - np.average(values, 0, shares))
    return np.sqrt((squares + usual**2 / 2) / (shares.sum() - 0.5))
