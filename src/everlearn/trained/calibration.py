"""One temperature for the confidence, and familiarity by the cosine with a class's mean."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SCALES = 2 ** torch.arange(-24, 12.1, 0.5, dtype=torch.float64)
_STEP = 0.02
_LEVELS = _STEP * torch.arange(-10, 71, dtype=torch.float64)
# Two imagined images, which decide alone until there are real ones to hold out.
_PRIOR_COSINES = 2 * (-0.5 * ((_LEVELS - 0.6) / 0.15) ** 2).softmax(0)
_PRIOR_LIKENESS = 0.4
_UNDER_ONE = 1 - 1e-6  # so that a threshold of 1 rejects every image


class CosineCalibration(nn.Module):
    """Sums over held-out images, so that each lesson can add its own."""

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

    def add_cosines(self, cosines: Tensor) -> None:
        self.closeness += nearness(cosines, _LEVELS).sum(0)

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

    def usual_cosines(self) -> Tensor:
        """The share of images at each level."""
        return F.normalize(self.closeness + _PRIOR_COSINES, p=1, dim=0)


class Calibrator(nn.Module):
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
            return probabilities, probabilities.amax(1) * _UNDER_ONE
        return probabilities, self.familiarity(cosine_with_best(logits, summaries, self.prototypes))

    def familiarity(self, cosines: Tensor) -> Tensor:
        return share_below(cosines, self.levels, self.usual, _STEP)


def nearness(values: Tensor, levels: Tensor) -> Tensor:
    """A value is shared between its two nearest levels, so rounding cannot make it jump."""
    values = values.double().clamp(levels[0], levels[-1])
    return (1 - (values[:, None] - levels).abs() / (levels[1] - levels[0])).relu()


def share_below(values: Tensor, levels: Tensor, shares: Tensor, blur: float) -> Tensor:
    return (((values[:, None] - levels) / blur).sigmoid() * shares).sum(1) * _UNDER_ONE


def cosine_with_best(logits: Tensor, summaries: Tensor, prototypes: Tensor) -> Tensor:
    """The cosine between each image and the class that it scores best for."""
    return (summaries * prototypes.to(summaries)[logits.argmax(1)]).sum(1)


def likeness_of(sums: Tensor, counts: Tensor) -> Tensor:
    """The usual cosine between two images of one class."""
    counts, several = counts.double().clamp(min=1), counts > 1
    pair_cosines = ((sums.square().sum(1) - counts) / (counts * (counts - 1)))[several]
    return ((pair_cosines.sum() + _PRIOR_LIKENESS) / (several.sum() + 1)).clamp(0.1, 1)


def prototypes_of(sums: Tensor, counts: Tensor) -> Tensor:
    """Each class's direction, from its sum of unit vectors.

    A mean of few images points a little aside, so it is lengthened by what that costs a cosine.
    """
    likeness = likeness_of(sums, counts)
    stretch = (1 + (1 - likeness) / (likeness * counts.clamp(min=1))).sqrt()
    return F.normalize(sums, dim=1) * stretch[:, None]
