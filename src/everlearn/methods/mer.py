"""Riemer et al., "Learning to learn without forgetting by maximizing transfer and minimizing
interference", 2019."""

from pydantic import Field, NonNegativeInt, PositiveInt

from everlearn.core.batch import Batch
from everlearn.learner.base import Losses
from everlearn.learner.sgd import Rate
from everlearn.methods.er import ReservoirReplay
from everlearn.methods.registry import register
from everlearn.optim.rollback import rollback


@register("mer")
class Mer(ReservoirReplay):
    """Meta-experience replay: several replay steps, of which Reptile keeps a share."""

    class Config(ReservoirReplay.Config):
        lr: Rate = 0.1
        updates: PositiveInt = 3
        replay_size: NonNegativeInt = 64
        meta_lr: float = Field(0.3, ge=0, le=1)
        """The share of each batch's change of weights that is kept (γ)."""

    def rehearse(self, batch: Batch) -> Losses:
        with rollback(self.net, keep=self.config.meta_lr):
            return super().rehearse(batch)
