"""Hayes and Kanan, "Lifelong machine learning with deep streaming linear discriminant analysis"."""

from everlearn.heads import methods
from everlearn.learner.closed_form import ClosedFormLearner
from everlearn.methods.registry import register


@register("slda")
class Slda(ClosedFormLearner):
    """Class means and one shared covariance, on a frozen encoder. Nothing is trained."""

    class Config(methods.Slda, ClosedFormLearner.Config):
        """The mathematics is in `heads/methods.py`, which the classifier shares."""
