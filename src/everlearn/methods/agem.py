"""Chaudhry et al., "Efficient lifelong learning with A-GEM", 2019."""

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from everlearn.learner.projecting import ProjectingLearner
from everlearn.memory.slots import Replay
from everlearn.methods.registry import register


@register("agem")
class Agem(ProjectingLearner):
    """Removes the part of each step that would raise the average loss on stored images."""

    class Config(ProjectingLearner.Config):
        replay_size: NonNegativeInt = 850
        """Images drawn from earlier tasks for the reference gradient."""

    def constraints(self, task: int) -> list[Replay]:
        return [self.memory.sample(self.config.replay_size, before=task)]

    def project(self, gradient: Tensor, references: list[Tensor]) -> Tensor:
        (reference,) = references
        conflict = gradient.dot(reference).clamp(max=0)
        square = reference.dot(reference).clamp(min=torch.finfo(reference.dtype).tiny)
        return gradient - conflict / square * reference
