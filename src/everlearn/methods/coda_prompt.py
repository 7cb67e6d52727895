"""CODA-Prompt (Smith et al., CVPR 2023)."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.core.state import Counter
from everlearn.learner.base import Losses, Setup
from everlearn.learner.prompting import PromptLearner
from everlearn.learner.sgd import Rate
from everlearn.methods.registry import register
from everlearn.nn.backbones.prompts import prompted


@register("coda-prompt")
class CodaPrompt(PromptLearner):
    """A block's prefix is a sum of components, each weighted by how well it matches the image."""

    class Config(PromptLearner.Config):
        lr: Rate = 0.01
        prompt_blocks: PositiveInt = 5
        """The first blocks, which take a prefix."""
        prompt_length: int = Field(4, ge=1, le=1000)
        """Keys in a prefix. It has as many values."""
        components: int = Field(10, ge=1, le=1000)
        """Components that each task adds to each block. A task-free stream is one task."""

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup, config.prompt_blocks)
        # Each list has one entry for each task: (blocks, components, values).
        self.prefixes, self.keys, self.attention = (nn.ParameterList() for _ in range(3))
        self.started = Counter()

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        config, width = self.config, self.width
        sizes = {"prefixes": 2 * config.prompt_length * width, "keys": width, "attention": width}
        for task in range(len(self.keys), layout.tasks):
            for name, size in sizes.items():
                new = self.uniform(f"{name} {task}", config.prompt_blocks, config.components, size)
                getattr(self, name).append(new)

    def observe(self, batch: Batch) -> Losses:
        task = batch.task or 0
        while self.started.value <= task:
            self.start_task(self.started.value)
        query = self.query(batch.images)
        for _ in self.updates(batch):
            features = self.read(batch.images, query, learning=task)
            losses = self.step({"stream": self.masked_loss(features, batch)})
        return losses

    @torch.no_grad()
    def start_task(self, task: int) -> None:
        """Make the task's components orthonormal, and orthogonal to those learned before."""
        for part in (self.prefixes, self.keys, self.attention):
            # No more vectors can be orthogonal than they have values, so the oldest drop out.
            rows = torch.cat(list(part)[: task + 1], dim=1)[:, -part[task].shape[2] :]
            basis = torch.linalg.qr(rows.mT.cpu().double()).Q.mT[:, -self.config.components :]
            part[task][:, -basis.shape[1] :] = basis.float().to(rows.device)
        self.started.value = task + 1
        self.optimizer.reset()

    def features(self, images: Tensor, task: int | None) -> Tensor:
        return self.read(images, self.query(images))

    def read(self, images: Tensor, query: Tensor, learning: int | None = None) -> Tensor:
        """The class token. Only the components of the task `learning` take gradients."""
        tasks = range(max(self.started.value, 1))
        prefixes, keys, attention = (
            torch.cat([part[t] if t == learning else part[t].detach() for t in tasks], dim=1)
            for part in (self.prefixes, self.keys, self.attention)
        )
        attended = query[:, None] * attention[:, None]  # (blocks, images, components, width)
        weights = (F.normalize(attended, dim=-1) * F.normalize(keys, dim=-1)[:, None]).sum(-1)
        mixed = (weights @ prefixes).unflatten(2, (2, -1, self.width))
        flops.count(2 * images.shape[0] * prefixes.numel(), mixed)
        return prompted(self.vit, images, mixed.unbind())[:, 0]
