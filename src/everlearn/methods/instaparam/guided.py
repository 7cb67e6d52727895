"""Our additions to InstAParam, which are not in its paper.

The controller is also trained on the labels, so it is a small classifier in its own right.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.layout import Layout
from everlearn.core.seeding import generator
from everlearn.learner.base import Setup
from everlearn.methods.instaparam.graph import LAYERS, MakeLayer
from everlearn.methods.instaparam.layers import BlockLayer, MakeNorm
from everlearn.methods.instaparam.learner import InstaParam, InstaParamSingle, RoutedLearner
from everlearn.methods.instaparam.policy import SMALLEST_CHANCE
from everlearn.methods.instaparam.routers import LearnedRouter, Proposal
from everlearn.methods.instaparam.settings import Gain, GuidedConfig
from everlearn.methods.instaparam.statistics import TaskStatistics
from everlearn.methods.registry import register
from everlearn.nn.norms.base import EPS, MOMENTUM


class ScoreSpread(nn.Module):
    """Standardises each block's score over images, around an offset that is not trained.

    The controller then chooses which images take a block, and cannot give all the same answer.
    """

    offset: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, blocks: int, spread: float) -> None:
        super().__init__()
        self.spread = spread
        self.register_buffer("offset", torch.zeros(blocks))
        self.register_buffer("running_mean", torch.zeros(blocks))
        self.register_buffer("running_var", torch.ones(blocks))

    def forward(self, scores: Tensor) -> Tensor:
        mean, var = self.running_mean, self.running_var
        alone = len(scores) == 1
        if self.training and alone:  # one image has no spread, so compare it with earlier ones
            var.lerp_((scores[0].detach() - mean).square(), MOMENTUM)
            mean.lerp_(scores[0].detach(), MOMENTUM)
        by_batch = self.training and not alone
        standard = F.batch_norm(scores, mean, var, None, None, by_batch, MOMENTUM, EPS)
        return self.spread * (standard + self.offset)


def class_information(chances: Tensor, labels: Tensor) -> Tensor:
    """The mutual information between drawing a block and the class, summed over blocks."""

    def entropy(chance: Tensor) -> Tensor:
        chance = chance.clamp(SMALLEST_CHANCE, 1 - SMALLEST_CHANCE)
        return -(chance * chance.log() + (1 - chance) * (1 - chance).log()).sum(-1)

    chances, same_class = chances.flatten(1), (labels[:, None] == labels).to(chances)
    with torch.autocast(chances.device.type, enabled=False):
        by_class = same_class @ chances / same_class.sum(1, keepdim=True)
    return entropy(chances.mean(0)) - entropy(by_class).mean()


class GuidedRouter(LearnedRouter):
    config: GuidedConfig

    def __init__(self, config: GuidedConfig, options: int, norm: MakeNorm, seed: int) -> None:
        super().__init__(config, options, norm, seed)
        if config.score_spread:
            self.controller.spread = ScoreSpread(LAYERS * options, config.score_spread)
        self.draw_offsets(task=0)

    def loss(self, proposal: Proposal, advantage: Tensor, labels: Tensor) -> Tensor:
        loss = super().loss(proposal, advantage, labels)
        if weight := self.config.information_weight:
            loss = loss - weight * class_information(proposal.chances, labels)
        return loss

    def end_task(self, task: int) -> None:
        super().end_task(task)
        self.draw_offsets(task + 1)

    def draw_offsets(self, task: int) -> None:
        """Each task leans towards blocks of its own, and its images choose from there."""
        if isinstance(spread := self.controller.spread, ScoreSpread):
            draws = torch.randn(len(spread.offset), generator=generator(self.seed, "offsets", task))
            spread.offset.copy_(self.config.score_offset + draws)


class GuidedLearner(RoutedLearner):
    model_defaults: ClassVar[Mapping[str, Any]] = {"stem": "3x3"}
    Router = GuidedRouter

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__(config, setup)
        self.graph.standardises = config.standardise_features
        self.graph.start_options_at(config.initial_gain)
        self.statistics = TaskStatistics() if config.task_statistics else None

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        if self.statistics:
            self.statistics.grow(layout.tasks, self.graph.statistics())

    def end_task(self, task: int) -> None:
        super().end_task(task)
        if self.statistics:
            self.statistics.store(task, self.graph.statistics())

    def embed(self, images: Tensor, paths: Tensor, task: int | None) -> Tensor:
        if self.statistics is None:
            return super().embed(images, paths, task)
        with self.statistics.restored(task, self.graph.statistics()):
            return super().embed(images, paths, task)


@register("instaparam-guided")
class InstaParamGuided(GuidedLearner, InstaParam):
    """InstAParam with our additions, of which the chief is a controller trained on labels."""

    class Config(GuidedConfig, InstaParam.Config):
        shortcut: bool = True
        """Add one shared shortcut to the sum of each layer's picked options."""

    def layer_maker(self) -> MakeLayer:
        config = self.config
        return partial(
            BlockLayer, kernels=config.kernels, groups=config.groups, shortcut=config.shortcut
        )


@register("instaparam-single-guided")
class InstaParamSingleGuided(GuidedLearner, InstaParamSingle):
    """The same additions to instaparam-single."""

    class Config(GuidedConfig, InstaParamSingle.Config):
        initial_gain: Gain = 0.5
