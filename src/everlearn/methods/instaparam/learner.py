"""The two stages of section 3.3: pre-training, and training controller and meta-graph by turns."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.engine import current_engine
from everlearn.core.errors import InputError
from everlearn.core.flops import counting
from everlearn.core.layout import WITH_TASK_AT_TEST, Layout, Scenario
from everlearn.core.seeding import RandomStream
from everlearn.core.state import Counters, to_device
from everlearn.learner.base import Learner, Losses, Setup
from everlearn.losses.ewc import EwcPenalty
from everlearn.methods.instaparam import policy
from everlearn.methods.instaparam.graph import LAYERS, MakeLayer, MetaGraph, completed, norm_maker
from everlearn.methods.instaparam.layers import BlockLayer, SuperkernelLayer
from everlearn.methods.instaparam.routers import LearnedRouter, Proposal, RandomRouter
from everlearn.methods.instaparam.settings import FullConfig, SingleConfig
from everlearn.methods.registry import register
from everlearn.nn.config import ModelConfig, refuse_model_settings
from everlearn.nn.network import evaluating
from everlearn.optim.gradients import gradients, trainable
from everlearn.optim.optimizer import Optimizer


class RoutedLearner(Learner):
    """The published algorithm. A subclass says what a layer's options are."""

    scenarios = WITH_TASK_AT_TEST
    model_defaults: ClassVar[Mapping[str, Any]] = {"stem": "3x3", "norm": "gn"}

    takes_backbone = False
    Router: ClassVar[type[LearnedRouter]] = LearnedRouter

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__(config, setup)
        options, norm = len(config.kernels), norm_maker(setup.model, config.norm_groups)
        self.path_shape = (LAYERS, options)
        self.graph = MetaGraph(setup.model, self.layer_maker(), norm, setup.seed)
        self.router: LearnedRouter | RandomRouter
        if config.routing == "controller":
            self.router = self.Router(config, options, norm, setup.seed)
        else:
            self.router = RandomRouter(config, options, setup.seed)
        strength = {"ewc": config.ewc_weight, "l2": config.l2_weight, "off": 0}[config.penalty]
        self.anchors = EwcPenalty(strength, config.lr, fisher=config.penalty == "ewc")
        self.anchors.grow(self.graph.body())
        self.optimizer = Optimizer.from_config(config)
        self.optimizer.grow(trainable(self.graph))
        self.drop_dice = RandomStream(setup.seed, "drop-path")
        self.only_pretrained = Counters()

    def layer_maker(self) -> MakeLayer:
        raise NotImplementedError

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        super().require(scenario, model)
        why = "its meta-graph reads the top-down map of a frozen encoder"
        refuse_model_settings(cls.name, model, ("pyramid", "train_encoder"), why)

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.graph.head.grow(layout.classes)
        self.optimizer.grow(trainable(self.graph))
        self.only_pretrained.pad(layout.tasks)
        if isinstance(self.router, LearnedRouter):
            self.router.grow(layout.tasks)

    def observe(self, batch: Batch) -> Losses:
        if batch.task is None:
            raise InputError(f"{self.name} needs the task of every batch.")
        pretraining = batch.phase == "pretrain" and self.config.pretrain
        self.only_pretrained.values[batch.task] = int(pretraining)
        if self.config.drop_foreign and self.setup.scenario == "blurry":
            batch = batch[self.task_of_class[batch.labels] == batch.task]
        if not len(batch):
            return {"stream": self.graph.head.bias.new_zeros(())}
        maps = self.graph.encode(batch.images)
        if pretraining:
            return self.pretrain(maps, batch)
        for update in range(1 if batch.phase == "pretrain" else self.config.updates):
            losses = self.train_jointly(maps, batch, first=update == 0)
        return losses

    def end_task(self, task: int) -> None:
        self.anchors.consolidate(self.graph.body())
        if isinstance(self.router, LearnedRouter):
            self.router.end_task(task)

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        return self.follow(images, self.paths(images, task), task)

    def inspect(self, images: Tensor, task: int | None = None) -> dict[str, Tensor]:
        paths = self.paths(images, task)
        embedding = self.embed(images, paths, task)
        return {"path": paths.to(embedding), "embedding": embedding}

    def paths(self, images: Tensor, task: int | None) -> Tensor:
        """The blocks that each image takes at test time."""
        self.within(torch.zeros_like(self.graph.head.bias), task)  # refuses an unknown task
        if task is not None and self.only_pretrained.values[task]:
            return torch.ones(len(images), *self.path_shape, dtype=torch.bool)
        return completed(self.router(images, task))

    def follow(self, images: Tensor, paths: Tensor, task: int | None) -> Tensor:
        """The logits when the images take these paths."""
        return self.within(self.graph.head(self.embed(images, paths, task)), task)

    def routes_by_image(self, task: int) -> bool:
        """False where the task has a single path by design."""
        return self.config.routing != "random-per-task" and not self.only_pretrained.values[task]

    def embed(self, images: Tensor, paths: Tensor, task: int | None) -> Tensor:
        graph = self.graph
        with evaluating(graph):
            return graph.features(graph.stem(graph.encode(images)), paths)

    def pretrain(self, maps: Tensor, batch: Batch) -> Losses:
        keep = policy.keep_chance(batch.progress or 0, self.config.drop_path)
        paths = torch.rand(len(batch), *self.path_shape, generator=self.drop_dice.roll()) < keep
        loss = self.cross_entropy(self.graph(self.graph.stem(maps), paths), batch)
        return self.optimizer.minimize({"stream": loss}, trainable(self.graph))

    def train_jointly(self, maps: Tensor, batch: Batch, first: bool) -> Losses:
        stem = self.graph.stem(maps)
        if isinstance(self.router, RandomRouter):
            paths = self.router.draw(batch.images, batch.task)
            return self.train_graph(self.graph(stem, paths), paths, batch, first)
        proposal = self.router.propose(batch.images)
        logits = self.graph(stem, proposal.drawn)
        advantage = self.advantage(stem, logits, proposal, batch)
        policy_loss = self.router.reinforce(proposal, advantage, batch.labels)
        if first and batch.epoch == 0:
            self.router.count(proposal)
        return {
            **self.train_graph(logits, proposal.drawn, batch, first),
            "controller": policy_loss,
        }

    def train_graph(self, logits: Tensor, paths: Tensor, batch: Batch, first: bool) -> Losses:
        """Eq. 7. The Fisher information comes from the step that sees the images first."""
        body = self.graph.body()
        weights = [*body, *self.graph.head.parameters()]
        loss = self.cross_entropy(logits, batch)
        grads = gradients(loss, weights)
        if first:
            self.anchors.record(grads[: len(body)], len(batch))
        regions = self.graph.regions(body, paths)
        self.anchors.step_with(self.optimizer, weights, grads, regions)
        return {"stream": loss.detach()}

    @torch.no_grad()
    def advantage(self, stem: Tensor, logits: Tensor, proposal: Proposal, batch: Batch) -> Tensor:
        """The drawn path's reward less the greedy path's, both earned in evaluation mode."""
        drawn, greedy = completed(proposal.drawn), completed(proposal.greedy)
        advantage = torch.zeros(len(batch), device=stem.device)
        if not len(differing := (drawn != greedy).flatten(1).any(1).nonzero()[:, 0]):
            return advantage
        drawn, greedy, rows = drawn[differing], greedy[differing], to_device(differing, stem.device)
        stem, logits, labels = stem[rows], logits[rows], batch.labels[rows]
        with evaluating(self.graph):
            if self.graph.mixes_images:  # `logits` came from batch statistics
                both = self.graph(torch.cat([stem, stem]), torch.cat([drawn, greedy]))
                logits, greedy_logits = both.chunk(2)
            else:
                greedy_logits = self.graph(stem, greedy)
                if current_engine() == "plain":  # it repeats this pass, as the authors' code does
                    with counting():
                        logits = self.graph(stem, drawn)
        gain = self.reward(logits, drawn, labels) - self.reward(greedy_logits, greedy, labels)
        return advantage.index_copy(0, rows, gain)

    def reward(self, logits: Tensor, paths: Tensor, labels: Tensor) -> Tensor:
        answers = logits.masked_fill(~self.class_mask(labels), -torch.inf).argmax(1)
        return policy.reward(answers == labels, to_device(paths, logits.device))


@register("instaparam")
class InstaParam(RoutedLearner):
    """A controller picks each image's path through a large network. Stores no image."""

    class Config(FullConfig):
        pass

    def layer_maker(self) -> MakeLayer:
        config = self.config
        return partial(BlockLayer, kernels=config.kernels, groups=config.groups, shortcut=False)


@register("instaparam-single")
class InstaParamSingle(RoutedLearner):
    """InstAParam at a third of the size: a layer's options are crops of one kernel."""

    class Config(SingleConfig):
        pass

    def layer_maker(self) -> MakeLayer:
        return partial(SuperkernelLayer, kernels=self.config.kernels, groups=self.config.groups)
