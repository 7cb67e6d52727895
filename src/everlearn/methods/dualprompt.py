"""DualPrompt (Wang et al., ECCV 2022)."""

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.core.state import Counter
from everlearn.learner.base import Losses, Setup
from everlearn.learner.prompting import PromptLearner, Start
from everlearn.learner.sgd import Rate
from everlearn.methods.registry import register
from everlearn.nn.backbones.prompts import prompted


@register("dualprompt")
class DualPrompt(PromptLearner):
    """A shared prefix in the first blocks, then the prefix of the task whose key is nearest."""

    class Config(PromptLearner.Config):
        lr: Rate = 0.01
        shared_blocks: NonNegativeInt = 2
        """The first blocks, which take the shared prefix."""
        shared_length: int = Field(5, ge=0, le=1000)
        """Keys in the shared prefix of a block. It has as many values."""
        expert_blocks: PositiveInt = 3
        """The next blocks, which take an expert's prefix."""
        expert_length: int = Field(5, ge=0, le=1000)
        """Keys in an expert's prefix for a block. It has as many values."""
        key_weight: NonNegativeFloat = 1.0
        """Weight of the loss that pulls an expert's key towards its images' queries."""
        pool_size: int = Field(10, ge=1, le=1000)
        """Experts in a task-free stream. Elsewhere each task has one."""
        key_start: Start = "small"
        """Keys start in [0, 0.01) as the authors' do, or `wide` in [-1, 1) as in the ports."""

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup, config.shared_blocks + config.expert_blocks)
        shape = (config.shared_blocks, 1, 2, config.shared_length, self.width)
        self.shared = self.uniform("shared", *shape)
        # Weights of their own, so that a step on one task cannot touch another's.
        self.experts, self.keys = nn.ParameterList(), nn.ParameterList()
        self.started = Counter()
        if setup.scenario == "task-free":
            self.started.value = config.pool_size

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        shape = (self.config.expert_blocks, 2, self.config.expert_length, self.width)
        for index in range(len(self.experts), max(layout.tasks, self.started.value)):
            self.experts.append(self.uniform(f"expert {index}", *shape))
            self.keys.append(self.uniform(f"key {index}", self.width, start=self.config.key_start))

    def observe(self, batch: Batch) -> Losses:
        if batch.task is not None and batch.task >= self.started.value:
            self.start_task(batch.task)
        query = self.query(batch.images)
        for _ in self.updates(batch):
            experts, cosines = self.choose(query, batch.task)
            losses = self.clipped_step(
                {
                    "stream": self.masked_loss(self.read(batch.images, experts), batch),
                    "keys": -self.config.key_weight * cosines.mean(),
                }
            )
        return losses

    @torch.no_grad()
    def start_task(self, task: int) -> None:
        if self.started.value:
            self.experts[task].copy_(self.experts[self.started.value - 1])
        self.started.value = task + 1
        self.optimizer.reset()

    def features(self, images: Tensor, task: int | None) -> Tensor:
        if task is not None and 0 <= task < self.started.value and self.multi_head:
            return self.read(images, self.experts[task][None])
        return self.read(images, self.choose(self.query(images), None)[0])

    def choose(self, query: Tensor, task: int | None) -> tuple[Tensor, Tensor]:
        """The task's expert, or else each image's nearest; and the cosines with their keys."""
        if task is not None:
            return self.experts[task][None], query @ F.normalize(self.keys[task], dim=0)
        count = max(self.started.value, 1)
        keys, experts = (torch.stack(list(each)[:count]) for each in (self.keys, self.experts))
        cosines, nearest = (query @ F.normalize(keys).T).max(1)
        # As a product, because the gradient of indexing is summed in no fixed order.
        return torch.tensordot(F.one_hot(nearest, count).to(experts), experts, dims=1), cosines

    def read(self, images: Tensor, experts: Tensor) -> Tensor:
        return prompted(self.vit, images, [*self.shared, *experts.unbind(1)])[:, 0]
