"""The base of methods whose network must be told the task."""

from typing import Any

import torch
from torch import Tensor

from everlearn.core.layout import WITH_TASK_AT_TEST, Layout
from everlearn.learner.sgd import SgdLearner
from everlearn.nn.network import evaluating


class PerTaskLearner(SgdLearner):
    """Its `net` has `grow_tasks(tasks)`, `embed(images, task)` and `classify(features, task)`."""

    scenarios = WITH_TASK_AT_TEST

    net: Any

    def grow(self, layout: Layout) -> None:
        self.net.grow_tasks(layout.tasks)
        super().grow(layout)

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        """Without a task, each class has the logit that its own task's network gives it."""
        logits = torch.zeros(len(images), self.layout.classes, device=images.device)
        logits = self.within(logits, task)
        with evaluating(self.net):
            for each in range(self.layout.tasks) if task is None else [task]:
                own = self.net.classify(self.net.embed(images, each), each)
                mask = self.task_of_class == each if task is None else self.task_mask(task)
                logits = torch.where(mask, own, logits)
        return logits

    def inspect(self, images: Tensor, task: int | None = None) -> dict[str, Tensor]:
        if task is None:
            return {}
        with evaluating(self.net):
            return {"embedding": self.net.embed(images, task)}
