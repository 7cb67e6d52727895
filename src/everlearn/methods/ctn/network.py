"""The shared network, with a controller that adapts its last stage to each task."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.seeding import generator, seeded
from everlearn.core.state import append
from everlearn.nn.config import ModelConfig
from everlearn.nn.network import Images, Network


class Controller(nn.Module):
    """From a task's embedding to a scale and a shift for each channel."""

    def __init__(self, embedding_size: int, channels: int, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.embeddings = nn.Parameter(torch.empty(0, embedding_size))
        with seeded(seed, "controller"):
            self.linear = nn.Linear(embedding_size, 2 * channels)

    def grow(self, tasks: int) -> None:
        known, size = self.embeddings.shape
        for task in range(known, tasks):
            draw = generator(self.seed, "task embedding", task)
            append(self.embeddings, torch.randn(1, size, generator=draw))

    def forward(self, maps: Tensor, tasks: Tensor) -> Tensor:
        """Pooled features from the last stage's maps. `tasks` holds each image's task."""
        outputs = self.linear(F.embedding(tasks, self.embeddings))
        flops.count(2 * len(tasks) * self.linear.weight.numel(), outputs)
        scale, shift = (
            (part / part.detach().norm(dim=1, keepdim=True))[:, :, None, None]
            for part in outputs.chunk(2, dim=1)
        )
        return (maps + F.relu(scale * maps + shift)).mean((2, 3))


class ContextualNetwork(nn.Module):
    def __init__(self, model: ModelConfig, image_size: int, seed: int, embedding_size: int) -> None:
        super().__init__()
        self.base = Network(model, image_size, seed)
        self.controller = Controller(embedding_size, self.base.head.features, seed)

    def grow(self, classes: int) -> None:
        self.base.grow(classes)

    def grow_tasks(self, tasks: int) -> None:
        self.controller.grow(tasks)

    def last_maps(self, *groups: Images) -> list[Tensor]:
        """What the controller reads. Each group keeps its own batch statistics."""
        assert self.base.trunk is not None
        stages = self.base.trunk.stages_groups(self.base.input_maps(*groups))
        return [maps[-1] for maps in stages]

    def embed(self, images: Tensor, task: int) -> Tensor:
        tasks = torch.full(images.shape[:1], task, device=images.device)
        return self.controller(*self.last_maps(images), tasks)

    def classify(self, features: Tensor, task: int) -> Tensor:
        return self.base.head(features)
