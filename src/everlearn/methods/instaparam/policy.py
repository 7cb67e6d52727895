"""The equations that train the controller, and the schedule of drop-path."""

import torch
from torch import Tensor

_REWARD_SCALE = 30
_STEEPNESS, _MIDPOINT = 10, 0.5  # κ and ε of eq. 9
SMALLEST_CHANCE = 1e-6  # keeps the logarithms finite


def reward(correct: Tensor, paths: Tensor) -> Tensor:
    """Eqs. 3 to 5: nothing for a wrong answer, and more for a right one the fewer its blocks."""
    unused = (~paths).sum((1, 2))
    return _REWARD_SCALE * correct * unused.clamp(min=1).log()


def overuse(history: Tensor) -> Tensor:
    """The sigmoid of eq. 9: near 1 for the most used block, and 0 while none has been used."""
    most = history.max()
    return (most > 0) * (_STEEPNESS * ((history / most.clamp(min=1)).sqrt() - _MIDPOINT)).sigmoid()


def chances(probabilities: Tensor, history: Tensor, bound: float, exploration: float) -> Tensor:
    """Eq. 9: the chance that a block is drawn in training."""
    bounded = bound * probabilities + (1 - bound) * (1 - probabilities)
    return (bounded - exploration * overuse(history)).clamp(0, 1)


def policy_loss(chances: Tensor, drawn: Tensor, advantage: Tensor, entropy_weight: float) -> Tensor:
    """Eq. 6, with the likelihood of the Bernoulli draws and an entropy bonus."""
    chances = chances.clamp(SMALLEST_CHANCE, 1 - SMALLEST_CHANCE)
    log_likelihood = torch.where(drawn, chances, 1 - chances).log().sum((1, 2))
    entropy = -(chances * chances.log()).sum((1, 2))
    return -(advantage * log_likelihood + entropy_weight * entropy).mean()


def keep_chance(progress: float, final_drop: float) -> float:
    """Pre-training keeps every block for its first half, then drops more and more."""
    return 1 - final_drop * max(0.0, 2 * progress - 1)
