"""Chen et al., "Mitigating forgetting in online continual learning via instance-aware
parameterization", 2020."""

from everlearn.methods.instaparam.guided import InstaParamGuided, InstaParamSingleGuided
from everlearn.methods.instaparam.learner import InstaParam, InstaParamSingle

__all__ = ["InstaParam", "InstaParamGuided", "InstaParamSingle", "InstaParamSingleGuided"]
