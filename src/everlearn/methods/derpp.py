"""Buzzega et al., "Dark experience for general continual learning", 2020."""

from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from everlearn.learner.base import Losses
from everlearn.learner.sgd import Rate
from everlearn.losses.distillation import logit_error
from everlearn.methods.der import Der
from everlearn.methods.registry import register
from everlearn.nn.network import Images


@register("derpp")
class DerPlusPlus(Der):
    """DER++: dark experience replay, with a second draw from memory that replays labels."""

    class Config(Der.Config):
        lr: Rate = 0.03
        replay_size: NonNegativeInt = 64
        """Images in each of the two draws from memory for each step."""
        distill_weight: NonNegativeFloat = 0.1
        replay_weight: NonNegativeFloat = 1.0
        """Weight of the cross-entropy on stored labels (β)."""

    def replay_beside(self, stream: Images) -> tuple[Tensor, Losses]:
        config = self.config
        soft, hard = self.memory.sample(config.replay_size), self.memory.sample(config.replay_size)
        logits, soft_logits, hard_logits = self.net.forward_groups(stream, *self.views(soft, hard))
        return logits, {
            "distill": self.alpha() * logit_error(soft_logits, soft),
            "replay": config.replay_weight * self.cross_entropy(hard_logits, hard),
        }
