"""SimpleCIL: Zhou et al., "Revisiting class-incremental learning with pre-trained models"."""

from everlearn.heads import methods
from everlearn.learner.base import Setup
from everlearn.learner.closed_form import ClosedFormLearner
from everlearn.methods.registry import register


@register("ncm")
class Ncm(ClosedFormLearner):
    """The nearest class mean, on a frozen encoder. Nothing is trained."""

    class Config(methods.Ncm, ClosedFormLearner.Config):
        """The mathematics is in `heads/methods.py`, which the classifier shares."""

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.embedder.unit_length = config.views != ("summary",)  # the paper averages raw features
