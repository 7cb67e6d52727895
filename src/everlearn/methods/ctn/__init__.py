"""Pham et al., "Contextual transformation networks for online continual learning", 2021."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout, Scenario
from everlearn.learner.base import Losses, Setup
from everlearn.learner.per_task import PerTaskLearner
from everlearn.learner.sgd import MemorySize, Rate, ReplayLearner
from everlearn.losses.distillation import DistillationConfig, distillation
from everlearn.memory.held_out import HeldOut
from everlearn.memory.ring import Ring
from everlearn.methods.ctn.network import ContextualNetwork
from everlearn.methods.registry import register
from everlearn.nn.config import ModelConfig, refuse_model_settings
from everlearn.nn.network import Images
from everlearn.optim.gradients import trainable
from everlearn.optim.optimizer import Optimizer


@register("ctn")
class Ctn(PerTaskLearner, ReplayLearner):
    """Replay and distillation, with a task controller that learns on held-out images."""

    class Config(DistillationConfig, ReplayLearner.Config):
        lr: Rate = 0.01
        """Learning rate of the base network, in the inner steps."""
        updates: PositiveInt = 2
        """Inner steps in each round."""
        rounds: PositiveInt = 2
        """Rounds for each stream batch. Each ends in one outer step."""
        outer_lr: Rate = 0.05
        """Learning rate of the controller, in the outer steps."""
        replay_size: NonNegativeInt = 64
        memory_per_task: MemorySize = 50
        """Images kept of each task, in the episodic and semantic memories together."""
        semantic_share: float = Field(0.2, ge=0, le=1)
        """The share of those images that is held out for the controller."""
        embedding_size: int = Field(64, ge=1, le=4096)
        """Length of each task's embedding."""
        distill_weight: NonNegativeFloat = 100.0
        distill_temperature: PositiveFloat = 5.0

        @property
        def semantic_per_task(self) -> int:
            return round(self.semantic_share * self.memory_per_task)

    takes_backbone = False

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.semantic = HeldOut(config.semantic_per_task, setup.image_size, setup.seed)
        self.outer_optimizer = Optimizer(config.outer_lr)

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        super().require(scenario, model)
        refuse_model_settings(cls.name, model, ["pyramid"], "it adapts a ResNet's last stage")

    def build_network(self) -> Any:
        setup, size = self.setup, self.config.embedding_size
        return ContextualNetwork(setup.model, setup.image_size, setup.seed, size)

    def build_memory(self) -> Ring:
        episodic = self.config.memory_per_task - self.config.semantic_per_task
        return self.ring(episodic, keeps_logits=True)

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.semantic.grow(layout)

    def observe(self, batch: Batch) -> Losses:
        batch = self.semantic.divert(batch)
        self.memory.add(batch)
        stream = self.net.base.encode(batch.images)
        for _ in range(1 if batch.phase == "pretrain" else self.config.rounds):
            for _ in self.updates(batch):
                losses = self.inner_step(stream, batch)
            losses |= self.outer_step()
        return losses

    def inner_step(self, stream: Images, batch: Batch) -> Losses:
        """The base network learns from the stream and the episodic memory."""
        config = self.config
        past = self.memory.sample(config.replay_size, before=batch.task)
        new_maps, past_maps = self.net.last_maps(stream, *self.views(past))
        logits, past_logits = self.logits(new_maps, batch), self.logits(past_maps, past)
        mask = past.recorded & self.class_mask(past.labels)
        drift = distillation(past_logits, past.logits, mask, config.distill_temperature)
        losses = {
            "stream": self.cross_entropy(logits, batch),
            "replay": self.cross_entropy(past_logits, past),
            "distill": config.distill_weight * drift,
        }
        return self.optimizer.minimize(losses, trainable(self.net.base))

    def outer_step(self) -> Losses:
        """The controller learns from the semantic memory, which the base network has not seen."""
        held, weights = self.semantic.read(self.semantic.filled()), trainable(self.net.controller)
        if not len(held):
            return {}
        with torch.no_grad():
            (maps,) = self.net.last_maps(held.images)
        loss = self.cross_entropy(self.logits(maps, held), held)
        grads = torch.autograd.grad(loss / self.config.rounds, weights)
        self.outer_optimizer.step(weights, [grad.clamp(-1, 1) for grad in grads])
        return {"semantic": loss.detach()}

    def end_task(self, task: int) -> None:
        self.record_task_targets(task)

    @torch.no_grad()
    def teacher_logits(self, slots: Sequence[int]) -> Tensor:
        stored = self.memory.read(slots)
        (maps,) = self.net.last_maps(*self.views(stored))
        return self.logits(maps, stored)

    def logits(self, maps: Tensor, batch: Batch) -> Tensor:
        """Each image's label picks its task's embedding, as it picks its head."""
        return self.net.base.head(self.net.controller(maps, self.task_of_class[batch.labels]))
