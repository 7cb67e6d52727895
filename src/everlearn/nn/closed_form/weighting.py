"""How much each view counts, fitted by cross-entropy on held-out images.

A view gives two scores. The plain one is its head's. The angular one asks only whether the image
lies in the direction of a class, seen from the centre of the class means. That suits unclear
images, which fall short of their class, and fails for classes on one line, so each gets a weight.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from everlearn.nn.closed_form.views import HeldOut, ViewHeads

_RIVALS = 32
_MOST_STEPS = 200


class Fusion(NamedTuple):
    """Logits from the views' centred scores. Each part is (view, class that has images)."""

    scale: Tensor
    shift: Tensor

    @classmethod
    def of(cls, heads: ViewHeads, factors: Tensor) -> Self:
        """`factors` are (plain or angular, view)."""
        (plain, angular), (centre, radii) = factors[..., None], _centre_and_radii(heads)
        return cls(plain + angular / radii, -angular * centre / radii)

    def __call__(self, scores: Tensor) -> Tensor:
        return (scores * self.scale + self.shift).sum(1)


def fit_views(heads: ViewHeads, held_out: Sequence[HeldOut]) -> tuple[Tensor, Tensor]:
    """The views' weights, which sum to 1, and the factors of their `Fusion`."""
    prior = torch.tensor([2.0 if view == "summary" else 1.0 for view in heads.widths]).double()
    prior /= prior.sum()
    unfitted = prior, torch.stack([torch.ones_like(prior), torch.zeros_like(prior)])
    if (heads.first.counts > 0).sum() < 2:
        return unfitted
    if held_out:
        scores = torch.cat([each.scores for each in held_out])
        labels = torch.cat([each.labels for each in held_out])
        shares = torch.cat([each.shares for each in held_out])
    else:  # each class is one image or one burst, so the taught means must serve
        scores = scores_of_means(heads)
        labels, shares = torch.arange(len(scores)), scores.new_ones(len(scores))
    if scores.abs().max() < 1e-6:  # the same images under every label leave only rounding
        return unfitted
    centre, radii = _centre_and_radii(heads)
    angular = (scores - centre) / radii
    scores = torch.cat([scores, angular - angular.mean(2, keepdim=True)], 1)
    balance = balanced(shares, labels)
    spread = (balance @ scores.square().mean(2) / balance.sum()).sqrt().clamp(min=1e-9)
    strengths = _minimise(scores / spread[:, None], labels, balance, prior.repeat(2) / 2)
    return strengths.view(2, -1).sum(0) / strengths.sum(), (strengths / spread).view(2, -1)


def balanced(shares: Tensor, labels: Tensor) -> Tensor:
    """The same total, with every class counting equally."""
    weights = shares / labels.bincount(shares)[labels]
    return weights * shares.sum() / weights.sum()


def scores_of_means(heads: ViewHeads) -> Tensor:
    scores = []
    for view in heads.widths:
        head, solved = heads[view], heads[view].solve()
        inner = solved.duals @ solved.means.T
        each = head.score(inner, inner.diagonal(), solved.counts, solved.noise)
        scores.append(each - each.mean(1, keepdim=True))
    return torch.stack(scores, 1)


def _centre_and_radii(heads: ViewHeads) -> tuple[Tensor, Tensor]:
    """The scores of the centre of the class means, and the means' distances from it."""
    centres, radii = [], []
    for view in heads.widths:
        head, solved = heads[view], heads[view].solve()
        inner, norms = solved.duals @ solved.means.mean(0), solved.norms
        # Without the head's correction for rare classes, which the angular score is to keep.
        scores = head.score(inner, norms, solved.counts, torch.zeros_like(solved.noise))
        centres.append(scores - scores.mean())
        # The floor is for a class that lies at the centre, and so has no direction.
        radii.append((norms - 2 * inner + inner.mean()).clamp(min=1e-3).sqrt())
    return torch.stack(centres), torch.stack(radii)


def _minimise(scores: Tensor, labels: Tensor, balance: Tensor, prior: Tensor) -> Tensor:
    """Newton's method on weight × inverse temperature, with a Dirichlet prior worth one image."""
    count, _, classes = scores.shape
    true = scores[torch.arange(count), :, labels]
    # n right answers in a row do not prove that none can be wrong.
    doubt = 1 / (balance.sum() + 2)
    target = balance @ true * (1 - doubt * classes / (classes - 1))
    if classes > _RIVALS:  # the other classes get next to no probability
        fused = prior @ scores
        fused[torch.arange(count), labels] = torch.inf
        scores = scores.take_along_dim(fused.topk(_RIVALS).indices[:, None], 2)

    def loss(strengths: Tensor) -> Tensor:
        total = strengths.sum()
        entropy = balance @ (strengths @ scores).logsumexp(1) - target @ strengths
        # The last term keeps the temperature finite when no view is better than chance.
        return entropy - prior @ (strengths / total).log() - 0.01 * total.log()

    strengths = prior.clone()
    for _ in range(_MOST_STEPS):
        chances = (strengths @ scores).softmax(1)[:, None]
        expected = (scores * chances).sum(2)
        slope = balance @ expected - target - prior / strengths + 0.99 / strengths.sum()
        deviations = (scores - expected[..., None]) * (balance[:, None, None] * chances).sqrt()
        curvature = (deviations @ deviations.mT).sum(0) + (prior / strengths**2).diag()
        # The concave term's own curvature, cut down so that the whole stays positive.
        curvature -= 0.99 / (strengths**2 / prior).sum()
        step = torch.linalg.solve(curvature, slope)
        step /= max(1.0, float((step / strengths).max()) / 0.9)  # stay positive
        while loss(strengths - step) > loss(strengths) + 1e-9:
            step /= 2
        strengths -= step
        if (step / strengths).abs().max() < 1e-7:
            break
    return strengths
