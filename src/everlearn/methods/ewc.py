"""Kirkpatrick et al., "Overcoming catastrophic forgetting in neural networks", 2017."""

from pydantic import PositiveInt

from everlearn.core.batch import Batch
from everlearn.core.layout import WITH_BOUNDARIES, Layout
from everlearn.learner.base import Losses, Setup
from everlearn.learner.sgd import Rate, SgdLearner
from everlearn.losses.ewc import EwcPenalty, Strength
from everlearn.methods.registry import register
from everlearn.nn.network import evaluating
from everlearn.optim.gradients import gradients, trainable


@register("ewc")
class Ewc(SgdLearner):
    """Holds the weights that mattered to earlier tasks near their old values. Stores no image."""

    class Config(SgdLearner.Config):
        lr: Rate = 0.01
        ewc_weight: Strength = 10.0
        """Weight λ of the penalty; 0 turns it off."""
        fisher_images: PositiveInt = 2
        """Images of each batch that add to the Fisher information, at one more pass each."""

    scenarios = WITH_BOUNDARIES

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.anchors = EwcPenalty(config.ewc_weight, config.lr)

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.anchors.grow(trainable(self.net))

    def observe(self, batch: Batch) -> Losses:
        weights = trainable(self.net)
        if self.config.ewc_weight:
            self.record_fisher(batch[: self.config.fisher_images])
        stream = self.net.encode(batch.images)
        for _ in self.updates(batch):
            loss = self.cross_entropy(self.net(stream), batch)
            self.anchors.step_with(self.optimizer, weights, gradients(loss, weights))
        return {"stream": loss.detach(), "penalty": self.anchors.penalty(weights)}

    def end_task(self, task: int) -> None:
        self.anchors.consolidate(trainable(self.net))

    def record_fisher(self, batch: Batch) -> None:
        """One image at a time: in a mean, opposite gradients would cancel."""
        weights = trainable(self.net)
        with evaluating(self.net):
            for row in range(len(batch)):
                image = batch[row : row + 1]
                loss = self.cross_entropy(self.net(image.images), image)
                self.anchors.record(gradients(loss, weights))
