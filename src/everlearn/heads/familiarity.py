"""Familiarity: the share of a class's new images that would be stranger than this one.

An image is strange if it is far from its best class in any view, or scores low for it. With z for
standardising by the held-out images, and w for the views' weights,

    distance    = log Σ w exp(2 z(log d)) / 2        a soft maximum over the views
    strangeness = z(distance) − z(best logit)
    familiarity = the upper tail of a logistic distribution, fitted to the held-out strangeness

A fitted distribution, unlike a rank, goes on falling beyond the last held-out image. Each class
has its own centre. A class of one image or one recording has no new image to hold out, so the
nearest other class stands in: a new image is expected to be about that far away.
"""

from typing import NamedTuple, Self

import numpy as np

from everlearn.heads.fusion import balanced
from everlearn.heads.solution import noise_factor, unit_length
from everlearn.heads.sums import Sums

SHARPNESS = 2.0
"""Of the soft maximum."""
LOGISTIC = float(np.pi / np.sqrt(3))
"""The slope of a logistic distribution whose standard deviation is 1."""
UNDER_ONE = 1 - 1e-6
"""So that a threshold of 1 rejects every image."""
TINY = 1e-6
"""Keeps the logarithm of a distance finite."""

# Usual values, which decide where the taught images cannot.
_RELATED, _UNRELATED = 0.15, 0.3
"""One minus the cosine between two photos."""
_LOG_SPREAD, _GUESSED_LOG_SPREAD = 0.25, 0.42
"""Of log distances: within a class, and about a guess from the nearest class."""

_SAME_SCENE = 0.1
"""A class that strays less than this share of the way to the next class is one recording."""
_STRAY = 1.0
"""In log distance."""
_EVEN_SHARE = 0.25
"""Of the views' weights. A view that tells no classes apart can still tell a stranger."""


class HeldOut(NamedTuple):
    """What the model says of images that it was not taught."""

    logits: np.ndarray
    distances: np.ndarray
    """(image, view, class)"""
    labels: np.ndarray
    shares: np.ndarray
    """A group of near-duplicates is worth one image."""
    is_new: np.ndarray
    """False for a frame whose near-duplicates stayed in the model."""


class Familiarity(NamedTuple):
    weights: np.ndarray
    usual: np.ndarray
    """Each view's mean log distance."""
    spreads: np.ndarray
    """And its standard deviation."""
    slopes: np.ndarray
    """Of the strangeness, by the distance and by the best logit."""
    centres: np.ndarray
    """Each class's mean strangeness, on a scale where the standard deviation is 1."""

    def __call__(self, logits: np.ndarray, distances: np.ndarray) -> np.ndarray:
        best, logs = at_best(logits, distances)
        excess = self.strangeness(logs, logits.max(1)) - self.centres[best]
        return UNDER_ONE * np.exp(-np.logaddexp(0, LOGISTIC * excess))

    def strangeness(self, logs: np.ndarray, best_logits: np.ndarray | float) -> np.ndarray:
        return self.slopes[0] * self._distance(logs) + self.slopes[1] * best_logits

    def remoteness(self, logits: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """From 0 on the best class's mean, to 1 at a new image's usual distance and beyond."""
        logs = at_best(logits, distances)[1]
        return np.exp(np.minimum((logs - self.usual) @ self.weights / 2, 0))

    @classmethod
    def fit(cls, sums: Sums, view_weights: np.ndarray, held_out: HeldOut) -> Self:
        weights = (1 - _EVEN_SHARE) * view_weights + _EVEN_SHARE / len(view_weights)
        classes, labels, shares = len(sums.counts), held_out.labels, held_out.shares
        best, logs = at_best(held_out.logits, held_out.distances)
        best_logits, new = held_out.logits.max(1), _like_new_images(held_out, weights)
        if classes == 1 and not new.any():  # nothing but its own frames can give a scale
            new, shares = np.ones_like(new), np.ones_like(shares)
        new = new & ~_strays(logs @ weights, labels, shares)

        if shares[new].sum() > 1.5:
            fitted = cls._standardising(weights, logs[new], best_logits[new], shares[new])
            values = fitted.strangeness(logs[new], best_logits[new])
            centres = _centres(values, best[new], shares[new], classes)
            usual_spread = fitted.slopes[0] * _LOG_SPREAD * (weights @ (1 / fitted.spreads))
            balance = balanced(shares[new], labels[new])
            spread = _upper_spread(values - centres[best[new]], balance, usual_spread)
            lone = sums.counts <= 1
            lone[labels], lone[labels[new]] = True, False
            usual_logit = np.average(best_logits[new], weights=shares[new])
            guesses = fitted.strangeness(_guesses(sums, weights, lone), usual_logit)
            # No further than in the other classes, had one of these only one image.
            limits = fitted.usual + np.log(2 / noise_factor(sums.counts[lone, None]))
            centres[lone] = np.minimum(guesses, fitted.strangeness(limits, usual_logit))
        else:
            lone, spread = np.full(classes, True), _GUESSED_LOG_SPREAD
            if len(labels) or sums.counts.max() <= 1:
                guesses = _guesses(sums, weights, lone)
            else:
                guesses = np.tile(_from_sums_alone(sums), (classes, 1))
            # One view's guess is rough, so wide spreads bring the soft maximum close to a mean.
            spreads = np.full(len(weights), 2.0)
            fitted = cls(weights, guesses.mean(0), spreads, np.array([2.0, 0.0]), np.zeros(0))
            centres = fitted.strangeness(guesses, 0)

        # No guess may call a recording's own frames strange.
        frames = _class_means(fitted.strangeness(logs, best_logits), labels, shares, classes)
        centres[lone] = np.fmax(centres, frames)[lone]
        return fitted._replace(slopes=fitted.slopes / spread, centres=centres / spread)

    @classmethod
    def _standardising(
        cls, weights: np.ndarray, logs: np.ndarray, best_logits: np.ndarray, shares: np.ndarray
    ) -> Self:
        usual, spreads = np.average(logs, 0, shares), _spread(logs, shares, _LOG_SPREAD)
        fitted = cls(weights, usual, spreads, np.zeros(0), np.zeros(0))
        measures = np.column_stack([fitted._distance(logs), best_logits])
        return fitted._replace(slopes=np.array([1, -1]) / _spread(measures, shares, 1))

    def _distance(self, logs: np.ndarray) -> np.ndarray:
        terms = SHARPNESS * (logs - self.usual) / self.spreads + np.log(self.weights)
        return np.logaddexp.reduce(terms, axis=1) / SHARPNESS


def at_best(logits: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's best class, and its log distance from that class in each view."""
    best = logits.argmax(1)
    return best, np.log(distances[np.arange(len(best)), :, best] + TINY)


def _like_new_images(held_out: HeldOut, weights: np.ndarray) -> np.ndarray:
    """Not the images of a class that is one recording, even if it fell into several groups."""
    labels, classes = held_out.labels, held_out.logits.shape[1]
    if classes == 1:
        return held_out.is_new
    logs, each = weights @ np.log(held_out.distances + TINY), np.arange(len(labels))
    own = logs[each, labels]
    logs[each, labels] = np.inf
    share_of_the_way = _class_means(own - logs.min(1), labels, held_out.shares, classes)
    return held_out.is_new & (share_of_the_way[labels] > np.log(_SAME_SCENE))


def _strays(logs: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Images far beyond nine tenths of their class. One would open the class to anything."""
    limits = np.zeros(len(labels))
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        own = own[np.argsort(logs[own])]
        below = np.cumsum(shares[own]) - shares[own]
        limits[own] = np.interp(0.9 * below[-1], below, logs[own]) + _STRAY
    return logs > limits


def _centres(values: np.ndarray, best: np.ndarray, shares: np.ndarray, classes: int) -> np.ndarray:
    """A class keeps its own mean as far as that stands out from the variation within classes."""
    overall, counts = np.average(values, weights=shares), np.bincount(best, shares, classes)
    offsets = np.nan_to_num(_class_means(values - overall, best, shares, classes))
    squares = shares @ np.square(values - overall - offsets[best])
    within = (squares + 1) / (max(shares.sum() - np.count_nonzero(counts), 0) + 1)
    contrast = offsets**2 / within * counts / (counts + 2)
    return overall + offsets * contrast**2 / (contrast**2 + 4)


def _upper_spread(excess: np.ndarray, shares: np.ndarray, usual: float) -> float:
    """The standard deviation of the upper side, which is the longer one and holds the threshold.

    One imagined image has the `usual` one, and few images widen it about as Student's t would.
    """
    squares, images = 2 * shares @ np.square(np.maximum(excess, 0)), shares.sum()
    return float(np.sqrt((squares + usual**2) / images) * (1 + 1.5 / images))


def _guesses(sums: Sums, weights: np.ndarray, lone: np.ndarray) -> np.ndarray:
    """The log distances to expect of new images of the `lone` classes, shaped (class, view)."""
    labels, each = np.flatnonzero(lone), np.arange(lone.sum())
    if len(lone) == 1:
        distances = np.column_stack([2 * _RELATED * s.norms[labels] for s in sums.solutions])
    else:
        views = [
            s.norms[labels, None] - 2 * s.means[labels] @ s.means.T + s.norms
            for s in sums.solutions
        ]
        between = np.maximum(np.stack(views, axis=1), 0)
        between[each, :, labels] = np.inf
        nearest = (weights @ between).argmin(1)
        # Classes that are nearly one picture show a fixed scene, whose new images stray less.
        cosines = [
            np.sum(unit_length(part.sums[labels]) * unit_length(part.sums[nearest]), axis=1)
            for part in sums.views.values()
        ]
        apart = np.clip((1 - np.mean(cosines, axis=0)) / _UNRELATED, 0, 1)
        # The mean of many images is nearer than any one of them.
        to_an_image = 2 / noise_factor(np.where(lone, 1, sums.counts)[nearest])
        distances = between[each, :, nearest] * (np.sqrt(apart) * to_an_image)[:, None]
    return np.log(distances / noise_factor(sums.counts[labels, None]) + TINY)


def _from_sums_alone(sums: Sums) -> np.ndarray:
    """The taught images' own log distance in each view, corrected for their leverage."""
    noise = np.array([solution.noise for solution in sums.solutions])
    leverage = noise * [solution.metric.scatter_share for solution in sums.solutions]
    return np.log(noise / np.maximum(1 - leverage, 0.1) + TINY)


def _spread(values: np.ndarray, shares: np.ndarray, usual: float) -> np.ndarray:
    """Each column's standard deviation, with half an imagined image at the `usual` one."""
    squares = shares @ np.square(values - np.average(values, 0, shares))
    return np.sqrt((squares + usual**2 / 2) / (shares.sum() - 0.5))


def _class_means(
    values: np.ndarray, labels: np.ndarray, shares: np.ndarray, classes: int
) -> np.ndarray:
    """NaN for a class that has no value."""
    totals = np.bincount(labels, shares, classes)
    return np.bincount(labels, shares * values, classes) / np.where(totals, totals, np.nan)
