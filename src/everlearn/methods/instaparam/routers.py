"""What picks the paths: the controller with its copies for finished tasks, or chance."""

import copy
import zlib
from typing import NamedTuple

import torch
from torch import Tensor, nn

from everlearn.core.seeding import RandomStream, generator, seeded
from everlearn.core.state import Counters, to_device
from everlearn.methods.instaparam import policy
from everlearn.methods.instaparam.controller import Controller
from everlearn.methods.instaparam.graph import LAYERS, completed
from everlearn.methods.instaparam.layers import MakeNorm
from everlearn.methods.instaparam.settings import SharedConfig
from everlearn.nn.network import evaluating
from everlearn.optim.gradients import trainable
from everlearn.optim.optimizer import Optimizer


class Proposal(NamedTuple):
    chances: Tensor
    drawn: Tensor
    greedy: Tensor


class LearnedRouter(nn.Module):
    history: Tensor
    """H of eq. 8: how many images of finished tasks had each block on their path."""
    recent: Tensor
    """The same count for the present task."""

    def __init__(self, config: SharedConfig, options: int, norm: MakeNorm, seed: int) -> None:
        super().__init__()
        self.config, self.seed = config, seed
        with seeded(seed, "controller"):
            self.controller = Controller(options, norm)
        self.adam = Optimizer(config.controller_lr, "adam")
        self.adam.grow(trainable(self.controller))
        self.copies = nn.ModuleList()
        self.stored = Counters()
        self.dice = RandomStream(seed, "paths")
        self.register_buffer("history", torch.zeros(LAYERS, options, dtype=torch.int64))
        self.register_buffer("recent", torch.zeros_like(self.history))

    def grow(self, tasks: int) -> None:
        while len(self.copies) < tasks:
            self.copies.append(copy.deepcopy(self.controller).requires_grad_(False))
        self.stored.pad(tasks)

    @torch.no_grad()
    def forward(self, images: Tensor, task: int | None) -> Tensor:
        """The greedy paths, from the task's own controller once the task has ended."""
        stored = task is not None and self.stored.values[task]
        controller = self.copies[task] if task is not None and stored else self.controller
        with evaluating(controller):
            return (controller(images) >= self.config.threshold).cpu()

    def propose(self, images: Tensor) -> Proposal:
        config, probabilities = self.config, self.controller(images)
        used = self.history + self.recent * (config.exploration_counts == "batches")
        chances = policy.chances(probabilities, used, config.probability_bound, config.exploration)
        drawn = torch.rand(chances.shape, generator=self.dice.roll()) < chances.cpu()
        return Proposal(chances, drawn, (probabilities >= config.threshold).cpu())

    def reinforce(self, proposal: Proposal, advantage: Tensor, labels: Tensor) -> Tensor:
        """One step towards the drawn paths that earned more than the greedy ones."""
        loss = self.loss(proposal, advantage, labels)
        return self.adam.minimize({"policy": loss}, trainable(self.controller))["policy"]

    def loss(self, proposal: Proposal, advantage: Tensor, labels: Tensor) -> Tensor:
        """Eq. 6. The labels reach the controller only through the advantage."""
        drawn = to_device(proposal.drawn, advantage.device)
        return policy.policy_loss(proposal.chances, drawn, advantage, self.config.entropy_weight)

    def count(self, proposal: Proposal) -> None:
        paths = proposal.drawn if self.config.exploration_counts == "batches" else proposal.greedy
        self.recent += to_device(completed(paths).sum(0), self.recent.device)

    def end_task(self, task: int) -> None:
        self.copies[task].load_state_dict(self.controller.state_dict())
        self.stored.values[task] = 1
        self.history += self.recent
        self.recent.zero_()


class RandomRouter(nn.Module):
    """The control for what the controller adds."""

    def __init__(self, config: SharedConfig, options: int, seed: int) -> None:
        super().__init__()
        self.share, self.per_task = config.random_share, config.routing == "random-per-task"
        self.shape, self.seed = (LAYERS, options), seed
        self.dice = RandomStream(seed, "paths")

    def forward(self, images: Tensor, task: int | None) -> Tensor:
        """A prediction must be repeatable, so an image's own pixels seed its path."""
        paths = torch.empty(len(images), *self.shape, dtype=torch.bool)
        for row, image in enumerate(images.cpu()):
            key = 0 if self.per_task else zlib.crc32(image.numpy().tobytes())
            draws = torch.rand(self.shape, generator=generator(self.seed, "path", str(task), key))
            paths[row] = draws < self.share
        return paths

    def draw(self, images: Tensor, task: int | None) -> Tensor:
        if self.per_task:
            return self(images, task)
        return torch.rand(len(images), *self.shape, generator=self.dice.roll()) < self.share
