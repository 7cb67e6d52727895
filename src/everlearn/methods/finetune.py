from everlearn.core.batch import Batch
from everlearn.learner.base import Losses
from everlearn.learner.sgd import SgdLearner
from everlearn.methods.registry import register


@register("finetune")
class Finetune(SgdLearner):
    """Gradient descent with nothing against forgetting: the floor."""

    def observe(self, batch: Batch) -> Losses:
        stream = self.net.encode(batch.images)
        for _ in self.updates(batch):
            losses = self.step({"stream": self.cross_entropy(self.net(stream), batch)})
        return losses
