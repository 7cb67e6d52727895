"""Li and Hoiem, "Learning without forgetting", 2016, in the online form of Mai et al., 2022."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import WITH_BOUNDARIES, Layout
from everlearn.core.state import Counter
from everlearn.learner.base import Losses, Setup
from everlearn.learner.sgd import SgdLearner
from everlearn.losses.distillation import divergence
from everlearn.methods.registry import register
from everlearn.nn.teacher import MeanTeacher


@register("lwf")
class Lwf(SgdLearner):
    """On new images, keep the old classes' outputs as they were when the last task ended."""

    class Config(SgdLearner.Config):
        distill_temperature: PositiveFloat = 2.0
        """Softmax temperature of the teacher's loss, which is multiplied by its square."""

    scenarios = WITH_BOUNDARIES

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.teacher = MeanTeacher(rate=1)  # a copy, whenever it follows the network
        self.finished = Counter()

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.teacher.grow(self.net)

    def observe(self, batch: Batch) -> Losses:
        stream, finished = self.net.encode(batch.images), self.finished.value
        share = 1 / (finished + 1)
        with torch.no_grad():
            targets = self.teacher(self.net, stream) if finished else None
        for _ in self.updates(batch):
            logits = self.net(stream)
            terms = {"stream": share * self.cross_entropy(logits, batch)}
            if targets is not None:
                terms["distill"] = (1 - share) * self.distillation_loss(logits, targets)
            losses = self.step(terms)
        return losses

    def end_task(self, task: int) -> None:
        self.teacher.follow(self.net)
        self.finished.value = task + 1

    def distillation_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Over the old classes together, or the mean over the old tasks if each has a head."""
        finished, temperature = self.finished.value, self.config.distill_temperature
        heads = [self.task_of_class < finished]
        if self.multi_head:
            heads = [self.task_of_class == task for task in range(finished)]
        terms = [divergence(logits, targets, head.expand_as(logits), temperature) for head in heads]
        return temperature**2 * torch.stack(terms).mean()
