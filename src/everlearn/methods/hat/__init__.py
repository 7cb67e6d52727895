"""Serrà et al., "Overcoming catastrophic forgetting with hard attention to the task", 2018."""

from typing import Any, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Scenario
from everlearn.learner.base import Losses, Setup
from everlearn.learner.per_task import PerTaskLearner
from everlearn.learner.sgd import Rate
from everlearn.methods.hat.network import GatedNetwork
from everlearn.methods.registry import register
from everlearn.nn.config import ModelConfig, refuse_model_settings
from everlearn.optim.gradients import detached, total, trainable
from everlearn.optim.optimizer import Optimizer

EMBEDDING_LIMIT = 6


@register("hat")
class Hat(PerTaskLearner):
    """Each task learns which units it uses, and later tasks cannot change their weights."""

    class Config(PerTaskLearner.Config):
        lr: Rate = 0.05
        updates: PositiveInt = 3
        sparsity_weight: NonNegativeFloat = 0.1
        """Weight of the penalty on taking free units (c)."""
        max_slope: float = Field(400.0, ge=1, le=1e6)
        """The gates' steepness at the end of a task, and at test time."""
        dropout: bool = False
        """Drop a fifth of the first two layers' outputs in training, and half of the others'."""

        @model_validator(mode="after")
        def _plain_sgd(self) -> Self:
            if not Optimizer.from_config(self).is_plain:
                raise ValueError(
                    "hat needs plain SGD: it protects weights by zeroing their gradients, which "
                    "would not stop momentum, Adam or weight decay. Leave method.optimizer, "
                    "method.momentum and method.weight_decay unset."
                )
            return self

    used: Tensor

    takes_backbone = False

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.register_buffer("used", torch.zeros(sum(self.net.units)))

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        super().require(scenario, model)
        why = "it has its own small network, which reads pixels and has no normalisation"
        refuse_model_settings(cls.name, model, ["encoder", "norm", "stem"], why)

    def build_network(self) -> Any:
        config, setup = self.config, self.setup
        return GatedNetwork(
            setup.model.width, setup.image_size, setup.seed, config.max_slope, config.dropout
        )

    def observe(self, batch: Batch) -> Losses:
        assert batch.task is not None
        slope = annealed(self.config.max_slope, batch.progress)
        free = 1 - self.used
        for _ in self.updates(batch):
            gates = self.net.gates(batch.task, slope)
            logits = self.net.head(self.net.features(batch.images, gates))
            taken = (gates * free).sum() / free.sum().clamp(min=1e-8)
            losses = {
                "stream": self.cross_entropy(logits, batch),
                "sparsity": self.config.sparsity_weight * taken,
            }
            self.masked_step(total(losses), slope)
        return detached(losses)

    def masked_step(self, loss: Tensor, slope: float) -> None:
        net = self.net
        weights = [net.embeddings, *trainable(net.layers, net.head)]
        factors = [
            compensation(net.embeddings.detach(), slope, self.config.max_slope),
            *net.freedom(self.used),
            *(1 for _ in net.head.parameters()),
        ]
        pairs = zip(torch.autograd.grad(loss, weights), factors, strict=True)
        self.optimizer.step(weights, [grad * factor for grad, factor in pairs])
        net.embeddings.detach().clamp_(-EMBEDDING_LIMIT, EMBEDDING_LIMIT)

    @torch.no_grad()
    def end_task(self, task: int) -> None:
        self.used.copy_(self.used.maximum(self.net.gates(task, self.config.max_slope)))


def annealed(max_slope: float, progress: float | None) -> float:
    """From 1 / max_slope at the start of a task to max_slope at its end, or if that is unknown."""
    if progress is None:
        return max_slope
    return 1 / max_slope + (max_slope - 1 / max_slope) * progress


def compensation(embeddings: Tensor, slope: float, max_slope: float) -> Tensor:
    """Undoes the effect of the annealed slope on the embeddings' gradient."""
    steep = (slope * embeddings).clamp(-50, 50)
    return max_slope / slope * (steep.cosh() + 1) / (embeddings.cosh() + 1)
