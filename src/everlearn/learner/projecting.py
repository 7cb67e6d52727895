"""The base of methods that use their memory to bend the gradient, and never as a loss."""

from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import WITH_BOUNDARIES
from everlearn.learner.base import Losses
from everlearn.learner.sgd import MemorySize, ReplayLearner, SgdLearner
from everlearn.memory.ring import Ring
from everlearn.memory.slots import Replay
from everlearn.optim.flat import flat_gradient, unflatten
from everlearn.optim.gradients import trainable


class ProjectingLearner(ReplayLearner):
    """A subclass says which images constrain a step, and how."""

    class Config(SgdLearner.Config):
        memory_per_task: MemorySize = 50
        """Images kept of each task."""
        augment: bool = False
        """Crop and flip the stored images before taking their gradient."""

    scenarios = WITH_BOUNDARIES

    def build_memory(self) -> Ring:
        return self.ring(self.config.memory_per_task)

    def constraints(self, task: int) -> list[Replay]:
        """Groups of earlier tasks' images. The loss on each should not rise."""
        raise NotImplementedError

    def project(self, gradient: Tensor, references: list[Tensor]) -> Tensor:
        """The gradient to step along, given the stream's gradient and each group's."""
        raise NotImplementedError

    def observe(self, batch: Batch) -> Losses:
        self.memory.add(batch)
        assert batch.task is not None
        weights, stream = trainable(self.net), self.net.encode(batch.images)
        for _ in self.updates(batch):
            # A pass for each group, since a backward pass through joined groups pays for them all.
            references = [
                flat_gradient(self.cross_entropy(self.net(*self.views(past)), past), weights)
                for past in self.constraints(batch.task)
                if len(past)
            ]
            loss = self.cross_entropy(self.net(stream), batch)
            gradient = flat_gradient(loss, weights)
            if references:
                gradient = self.project(gradient, references)
            self.optimizer.step(weights, unflatten(gradient, weights))
        return {"stream": loss.detach()}
