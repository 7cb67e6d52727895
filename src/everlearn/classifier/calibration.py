"""Scores to confidence and familiarity, fitted on images that the scorer had not seen."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

UNKNOWN_THRESHOLD = 0.02

_SCALES = 2 ** torch.arange(-24, 12.1, 0.5, dtype=torch.float64)
_STEP = 0.02
_LEVELS = _STEP * torch.arange(-10, 71, dtype=torch.float64)
# Two imagined images, which decide alone until there are real ones to hold out.
_PRIOR_CLOSENESS = 2 * (-0.5 * ((_LEVELS - 0.6) / 0.15) ** 2).softmax(0)
_PRIOR_LIKENESS = 0.4


class Calibration(nn.Module):
    """Sums over held-out images, so that sittings and merged models can add theirs together."""

    expected: Tensor
    scores: Tensor
    closeness: Tensor

    def __init__(self) -> None:
        super().__init__()
        # The score that the softmax expects at each of the scales.
        self.register_buffer("expected", torch.zeros_like(_SCALES))
        # The count, the true class's score and the mean score of the other classes.
        self.register_buffer("scores", _SCALES.new_zeros(3))
        # A histogram, because real classes have far more odd members than a normal curve allows.
        self.register_buffer("closeness", torch.zeros_like(_LEVELS))

    def add_scores(self, logits: Tensor, labels: Tensor) -> None:
        """A class that scores minus infinity was not in the running."""
        running = logits.isfinite()
        useful = running[torch.arange(len(labels)), labels] & (running.sum(1) > 1)
        if not useful.any():
            return
        logits, labels, running = logits[useful].double(), labels[useful], running[useful]
        logits = logits - logits.amax(1, keepdim=True)
        plain = logits.where(running, 0)
        for index, scale in enumerate(_SCALES):
            self.expected[index] += ((scale * logits).softmax(1) * plain).sum()
        true = plain[torch.arange(len(labels)), labels]
        others = (plain.sum(1) - true) / (running.sum(1) - 1)
        self.scores += torch.stack([torch.ones_like(true), true, others]).sum(1)

    def add_closeness(self, closeness: Tensor) -> None:
        """A value is shared between its two nearest levels, so rounding cannot make it jump."""
        values = closeness.double().clamp(_LEVELS[0], _LEVELS[-1])
        self.closeness += (1 - (values[:, None] - _LEVELS).abs() / _STEP).relu().sum(0)

    def absorb(self, other: "Calibration") -> None:
        for mine, theirs in zip(self.buffers(), other.buffers(), strict=True):
            mine += theirs

    def scale(self) -> float | None:
        """The inverse temperature that minimises cross-entropy. None with no held-out scores."""
        count, true, others = self.scores.tolist()
        if not count:
            return None
        doubt = 1 / (count + 2)  # n right answers in a row do not prove that none can be wrong
        slope = self.expected - (1 - doubt) * true - doubt * others
        above = int((slope < 0).sum())  # the slope rises with the scale
        if above in (0, len(slope)):
            return float(_SCALES[min(above, len(slope) - 1)])
        share = slope[above - 1] / (slope[above - 1] - slope[above])
        return float(_SCALES[above - 1].lerp(_SCALES[above], share))

    def usual_closeness(self) -> Tensor:
        """The share of images at each level."""
        return F.normalize(self.closeness + _PRIOR_CLOSENESS, p=1, dim=0)


class Judge(nn.Module):
    """Gives probabilities, and the share of taught images that look less like their class."""

    prototypes: Tensor
    levels: Tensor
    usual: Tensor

    def __init__(self, scale: float, prototypes: Tensor, usual: Tensor) -> None:
        super().__init__()
        self.scale = scale
        self.register_buffer("levels", _LEVELS.float())
        self.register_buffer("usual", usual.float())
        self.register_buffer("prototypes", prototypes.float())

    def forward(self, logits: Tensor, summaries: Tensor | None) -> tuple[Tensor, Tensor]:
        probabilities = (self.scale * logits).softmax(1).float()
        if summaries is None:
            familiarity = probabilities.amax(1)
        else:
            lead = closeness(logits, summaries, self.prototypes)[:, None] - self.levels
            familiarity = ((lead / _STEP).sigmoid() * self.usual).sum(1)
        return probabilities, familiarity * (1 - 1e-6)  # so a threshold of 1 rejects all


def closeness(logits: Tensor, summaries: Tensor, prototypes: Tensor) -> Tensor:
    """The cosine between each image and the class that it scores best for."""
    return (summaries * prototypes.to(summaries)[logits.argmax(1)]).sum(1)


def prototypes_of(sums: Tensor, counts: Tensor) -> Tensor:
    """Each class's direction, from its sum of unit vectors.

    A mean of few images points a little aside, so it is lengthened by what that costs a cosine.
    """
    counts, several = counts.double().clamp(min=1), counts > 1
    pair_cosines = ((sums.square().sum(1) - counts) / (counts * (counts - 1)))[several]
    likeness = ((pair_cosines.sum() + _PRIOR_LIKENESS) / (several.sum() + 1)).clamp(0.1, 1)
    stretch = (1 + (1 - likeness) / (likeness * counts)).sqrt()
    return F.normalize(sums, dim=1) * stretch[:, None]
