"""How much each view counts, fitted by cross-entropy on held-out images.

A view gives two scores. The plain one, s, is its head's. The angular one, (s − s₀) / r, asks only
whether the image lies in the direction of a class, seen from the centre of the class means: s₀ is
that centre's score, and r the class's distance from it. That suits unclear images, which fall
short of their class, and fails for classes on one line, so each score gets a strength a > 0:

    logits = Σ a × score

The strengths minimise the cross-entropy, with all classes counting equally, less
Σ prior × log(a / Σ a). That is a Dirichlet prior, worth one image, which favours `summary`.
"""

from typing import NamedTuple, Self

import numpy as np

from everlearn.heads.sums import Sums

_RIVALS = 32
_MOST_STEPS = 200


class Fusion(NamedTuple):
    """Logits from the views' centred scores. Each part is (view, class)."""

    scale: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, sums: Sums, factors: np.ndarray) -> Self:
        """`factors` are (plain or angular, view)."""
        (plain, angular), (centre, radii) = factors[..., None], _centre_and_radii(sums)
        return cls(plain + angular / radii, -angular * centre / radii)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return np.einsum("ivc,vc->ic", scores, self.scale) + self.shift.sum(0)


def prior_weights(sums: Sums) -> np.ndarray:
    weights = np.array([2.0 if view == "summary" else 1.0 for view in sums.views])
    return weights / weights.sum()


def fit_fusion(
    sums: Sums, scores: np.ndarray, labels: np.ndarray, shares: np.ndarray, trials: float
) -> tuple[np.ndarray, np.ndarray]:
    """The views' weights, which sum to 1, and the factors of their `Fusion`.

    Each image counts for its share. `trials` says how many answers the confidence rests on.
    """
    prior, classes = prior_weights(sums), len(sums.counts)
    if classes < 2 or np.abs(scores).max() < 1e-6:  # the same images under every label
        return prior, np.stack([np.ones_like(prior), np.zeros_like(prior)])
    centre, radii = _centre_and_radii(sums)
    angular = (scores - centre) / radii
    scores = np.concatenate([scores, angular - angular.mean(2, keepdims=True)], axis=1)
    balance = balanced(shares, labels)
    squares = np.einsum("isc,isc->is", scores, scores) / classes
    spread = np.maximum(np.sqrt(balance @ squares / balance.sum()), 1e-9)
    scores /= spread[:, None]
    # Laplace's rule: n right answers in a row do not prove that none can be wrong.
    strengths = _minimise(scores, labels, balance, np.tile(prior, 2) / 2, doubt=1 / (trials + 2))
    return strengths.reshape(2, -1).sum(0) / strengths.sum(), (strengths / spread).reshape(2, -1)


def balanced(shares: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The same total, with every class counting equally."""
    weights = shares / np.bincount(labels, shares)[labels]
    return weights * shares.sum() / weights.sum()


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(log_softmax(logits))


def _centre_and_radii(sums: Sums) -> tuple[np.ndarray, np.ndarray]:
    centres, radii = [], []
    for solution in sums.solutions:
        inner = solution.means @ solution.means.mean(0)
        # Without the head's correction for rare classes, which the angular score is to keep.
        scores = sums.method.score(inner, solution.norms, sums.counts, noise=0)
        centres.append(scores - scores.mean())
        # The floor is for a class that lies at the centre, and so has no direction.
        radii.append(np.sqrt(np.maximum(solution.norms - 2 * inner + inner.mean(), 1e-3)))
    return np.stack(centres), np.stack(radii)


def _minimise(
    scores: np.ndarray, labels: np.ndarray, balance: np.ndarray, prior: np.ndarray, doubt: float
) -> np.ndarray:
    """Newton's method. Each label is taken to be wrong with the probability `doubt`."""
    images, classes = np.arange(len(scores)), scores.shape[2]
    target = balance @ scores[images, :, labels] * (1 - doubt * classes / (classes - 1))
    if classes > _RIVALS:  # the other classes get next to no probability
        fused = prior @ scores
        fused[images, labels] = np.inf
        rivals = np.argpartition(-fused, _RIVALS, axis=1)[:, None, :_RIVALS]
        scores = np.take_along_axis(scores, rivals, axis=2)

    def loss(strengths: np.ndarray) -> float:
        logits, total = strengths @ scores, strengths.sum()
        entropy = balance @ (logits - log_softmax(logits))[:, 0] - target @ strengths
        # The last term keeps the temperature finite when no view is better than chance.
        return entropy - prior @ np.log(strengths / total) - 0.01 * np.log(total)

    strengths = prior.copy()
    for _ in range(_MOST_STEPS):
        chances = softmax(strengths @ scores)[:, None]
        expected = (scores * chances).sum(2)
        slope = balance @ expected - target - prior / strengths + 0.99 / strengths.sum()
        deviations = (scores - expected[..., None]) * np.sqrt(balance[:, None, None] * chances)
        curvature = (deviations @ deviations.swapaxes(1, 2)).sum(0) + np.diag(prior / strengths**2)
        # The concave term's own curvature, cut down so that the whole stays positive.
        curvature -= 0.99 / (strengths**2 / prior).sum()
        step = np.linalg.solve(curvature, slope)
        step /= max(1.0, (step / strengths).max() / 0.9)  # stay positive
        ceiling = loss(strengths) + 1e-9
        while loss(strengths - step) > ceiling:
            step /= 2
        strengths -= step
        if np.abs(step / strengths).max() < 1e-7:
            break
    return strengths
