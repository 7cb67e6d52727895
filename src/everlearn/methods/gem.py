"""Lopez-Paz and Ranzato, "Gradient episodic memory for continual learning", 2017."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from everlearn.learner.projecting import ProjectingLearner
from everlearn.memory.slots import Replay
from everlearn.methods.registry import register
from everlearn.optim.flat import inner_products

RIDGE = 1e-3


@register("gem")
class Gem(ProjectingLearner):
    """Bends each step so that the loss rises on no earlier task's stored images."""

    class Config(ProjectingLearner.Config):
        margin: NonNegativeFloat = 0.5
        """The least multiple of each earlier task's gradient that a projection adds (γ)."""

    def constraints(self, task: int) -> list[Replay]:
        return [self.memory.read(self.memory.of_task(earlier)) for earlier in range(task)]

    def project(self, gradient: Tensor, references: list[Tensor]) -> Tensor:
        products = inner_products([gradient, *references])
        agreements, gram = products[0, 1:], products[1:, 1:]
        if not products.isfinite().all():  # diverged: let the next loss show it
            return gradient * torch.nan
        if (agreements >= 0).all():
            return gradient
        multiples = solve_dual(gram, agreements, self.config.margin)
        projected = gradient.clone()
        for reference, multiple in zip(references, multiples.tolist(), strict=True):
            projected.add_(reference, alpha=multiple)
        return projected


def solve_dual(gram: Tensor, agreements: Tensor, margin: float) -> Tensor:
    """The v ≥ margin that minimises ½ vᵀ(gram + RIDGE·I)v + agreementsᵀv.

    With AᵀA = gram + RIDGE·I, that is a non-negative least-squares problem in v − margin.
    """
    from scipy.optimize import nnls  # slow to import, and only GEM needs it

    # Unlike Cholesky's, this factorisation survives large parallel gradients.
    values, vectors = torch.linalg.eigh(gram)
    roots = (values.clamp(min=0) + RIDGE).sqrt()
    factor = roots[:, None] * vectors.T
    target = -(vectors.T @ agreements) / roots - margin * factor.sum(1)
    excess, _ = nnls(factor.numpy(), target.numpy(), maxiter=100 * len(gram))
    return torch.from_numpy(excess) + margin
