"""McDonnell et al., "RanPAC: random projections and pre-trained models for continual learning"."""

from everlearn.heads import methods
from everlearn.learner.closed_form import ClosedFormLearner
from everlearn.methods.registry import register


@register("ridge")
class Ridge(ClosedFormLearner):
    """Ridge regression on random features of a frozen encoder. Nothing is trained."""

    class Config(methods.Ridge, ClosedFormLearner.Config):
        """The mathematics is in `heads/methods.py`, which the classifier shares."""
