"""From scores to confidence and familiarity, fitted on images that the heads had not seen."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np

from everlearn.heads.duplicates import is_whole, numbered
from everlearn.heads.familiarity import Familiarity, Strangeness
from everlearn.heads.fusion import Fusion, fit_fusion
from everlearn.heads.held_out import Compared, HeldOut, held_out
from everlearn.heads.sums import Sums

RECIPE = 2
"""Raised by a release that fits differently, so that stored calibrations are fitted again."""


@dataclass(frozen=True, eq=False)
class Calibration:
    view_weights: dict[str, float]
    factors: np.ndarray
    """Of the `Fusion`."""
    familiarity: Familiarity

    @classmethod
    def fit(
        cls,
        sums: Sums,
        embeddings: np.ndarray,
        labels: np.ndarray,
        groups: np.ndarray,
        weights: np.ndarray,
    ) -> Self:
        """On the rows that `choose_held_out` gave, which may be none. There must be a class."""
        groups = numbered(labels, groups)
        sizes, totals = np.bincount(groups)[groups], np.bincount(groups, weights)[groups]
        # A recording that cannot be left out as a whole is left out frame by frame.
        is_new = is_whole(sizes, totals) & (totals < sums.counts[labels])
        folds = np.where(is_new, groups, len(groups) + np.arange(len(groups)))
        rows, compared = _gathered(sums, embeddings, labels, folds, weights)
        labels, shares, is_new = labels[rows], 1 / sizes[rows], is_new[rows]

        if len(rows):
            trials = float(np.where(is_whole(sizes, totals), weights, 1)[rows].sum())
            view_weights, factors = fit_fusion(sums, compared.scores, labels, shares, trials)
        else:
            view_weights, factors = _fit_on_means(sums)
        logits = Fusion.of(sums, factors)(compared.scores)
        measured = HeldOut(logits, compared.distances, labels, shares, is_new)
        familiarity = Familiarity.fit(sums, view_weights, measured)
        return cls(dict(zip(sums.views, view_weights.tolist(), strict=True)), factors, familiarity)

    def to_json(self) -> str:
        strangeness, centres, spreads, kin = self.familiarity
        stored = {
            "view_weights": self.view_weights,
            "factors": self.factors,
            "strangeness": strangeness._asdict(),
            "centres": centres,
            "spreads": spreads,
            "kin": kin,
        }
        return json.dumps(stored, default=lambda array: array.tolist(), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Raises ValueError, KeyError or TypeError if it is damaged."""
        stored = json.loads(text)
        strangeness = {name: np.array(each, float) for name, each in stored["strangeness"].items()}
        factors, centres, spreads, kin = (
            np.array(stored[name], float) for name in ("factors", "centres", "spreads", "kin")
        )
        familiarity = Familiarity(Strangeness(**strangeness), centres, spreads, kin)
        return cls(stored["view_weights"], factors, familiarity)


def _gathered(
    sums: Sums, embeddings: np.ndarray, labels: np.ndarray, folds: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, Compared]:
    shape = len(labels), len(sums.views), len(sums.counts)
    scores, distances, scored = np.empty(shape), np.empty(shape), np.zeros(len(labels), bool)
    for rows, compared in held_out(sums, embeddings, labels, folds, weights):
        scores[rows], distances[rows], scored[rows] = *compared, True
    return np.flatnonzero(scored), Compared(scores[scored], distances[scored])


def _fit_on_means(sums: Sums) -> tuple[np.ndarray, np.ndarray]:
    """With nothing to hold out, some of the class means must stand in for images."""
    classes = len(sums.counts)
    labels, scores = np.arange(classes)[:: -(-classes // 100)], []
    for each in sums.solutions:
        inner, lengths = each.means[labels] @ each.means.T, each.norms[labels, None]
        scores.append(each.scores_and_distances(lengths, inner, each.norms, each.counts)[0])
    trials = float(sums.counts.sum())
    return fit_fusion(sums, np.stack(scores, axis=1), labels, np.ones(len(labels)), trials)
