"""Rajasegaran et al., "Random path selection for incremental learning", 2019, in a single pass."""

from typing import Any, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import WITH_BOUNDARIES, Layout, Scenario
from everlearn.core.seeding import generator
from everlearn.core.state import Counter
from everlearn.learner.base import Losses, Setup
from everlearn.learner.sgd import Rate, SgdLearner
from everlearn.losses.distillation import divergence
from everlearn.methods.registry import register
from everlearn.methods.rpsnet.network import LAYERS, Path, PathNetwork
from everlearn.nn.config import ModelConfig, refuse_model_settings
from everlearn.nn.network import evaluating
from everlearn.optim.gradients import trainable
from everlearn.optim.optimizer import OptimizerName


@register("rpsnet")
class RpsNet(SgdLearner):
    """Each task tries random paths through a grid of modules, and freezes the best."""

    class Config(SgdLearner.Config):
        lr: Rate = 0.001
        optimizer: OptimizerName = "adam"
        modules: int = Field(8, ge=1, le=64)
        """Parallel modules in each of the nine layers."""
        candidates: int = Field(8, ge=1, le=64)
        """Paths trained side by side on each task; at most `modules`."""
        distill_growth: NonNegativeFloat = 2.5
        """The distillation loss has weight 1 up to task 3, then this much for each task past it."""
        distill_temperature: PositiveFloat = 2.0
        """Softmax temperature of the distillation loss."""

        @model_validator(mode="after")
        def _candidates_fit(self) -> Self:
            if self.candidates > self.modules:
                raise ValueError(
                    f"method.candidates={self.candidates} is more than method.modules="
                    f"{self.modules}. Each candidate needs a module of its own: lower it."
                )
            return self

    scenarios = WITH_BOUNDARIES
    optimizer_key = "adam"

    net: Any
    hits: Tensor

    takes_backbone = False

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.optimizer.grow(self.optimized_weights())
        self.finished, self.old_classes, self.task_images = Counter(), Counter(), Counter()
        self.register_buffer("hits", torch.zeros(config.candidates, dtype=torch.int64))

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        super().require(scenario, model)
        why = "its paths are ResNets that are frozen on a fixed input"
        refuse_model_settings(cls.name, model, ["pyramid", "train_encoder"], why)

    def build_network(self) -> Any:
        config, setup = self.config, self.setup
        return PathNetwork(setup.model, config.modules, config.candidates, setup.seed)

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.optimizer.grow(self.optimized_weights())

    def optimized_weights(self) -> list[Tensor]:
        return [*trainable(self.net.grid, self.net.trial_heads)]

    def paths(self) -> list[Path]:
        """This task's candidates. No two share a module, so they train without interfering."""
        modules, draw = self.config.modules, generator(self.setup.seed, "path", self.finished.value)
        orders = [torch.randperm(modules, generator=draw) + modules * at for at in range(LAYERS)]
        return torch.stack(orders, 1)[: self.config.candidates].tolist()

    def observe(self, batch: Batch) -> Losses:
        stream, teacher = self.net.encode(batch.images), None
        if self.old_classes.value:  # the frozen modules and the kept head are the previous model
            with torch.no_grad():
                teacher = self.net.head(self.net.features(stream))[:, : self.old_classes.value]
        results = []
        for candidate, path in enumerate(self.paths()):
            head = self.net.trial_heads[candidate]
            for update in self.updates(batch):
                logits = head(self.net.features(stream, path))
                if not update:
                    self.hits[candidate] += self.correct(logits, batch)
                losses = {
                    "stream": self.cross_entropy(logits, batch),
                    "distill": self.drift(logits, teacher),
                }
                own = trainable(*self.net.free_modules(path), head)
                losses = self.optimizer.minimize(losses, own)
            results.append(losses)
        self.task_images.value += len(batch)
        return {name: torch.stack([each[name] for each in results]).mean() for name in losses}

    def correct(self, logits: Tensor, batch: Batch) -> Tensor:
        guesses = logits.masked_fill(~self.class_mask(batch.labels), -torch.inf).argmax(1)
        return (guesses == batch.labels).sum()

    def drift(self, logits: Tensor, teacher: Tensor | None) -> Tensor:
        """The weighted KL divergence of each image from the previous model, on its classes."""
        if teacher is None:
            return logits.new_zeros(())
        config, past_third = self.config, self.finished.value - 2
        weight = config.distill_growth * past_third if past_third > 0 else 1.0
        student, every = logits[:, : teacher.shape[1]], torch.ones_like(teacher, dtype=torch.bool)
        return weight * divergence(student, teacher, every, config.distill_temperature)

    def end_task(self, task: int) -> None:
        if not self.task_images.value:
            return
        self.net.keep(self.paths(), int(self.hits.argmax()))
        self.finished.value += 1
        self.old_classes.value = self.layout.outputs(task).stop
        self.task_images.value = 0
        self.hits.zero_()
        self.optimizer.reset()

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        return self.within(self.features_and_logits(images)[1], task)

    def inspect(self, images: Tensor, task: int | None = None) -> dict[str, Tensor]:
        return {"embedding": self.features_and_logits(images)[0]}

    def features_and_logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features and logits. In the middle of a task, the leading candidate gives them."""
        path: Path = ()
        head = self.net.head
        if self.task_images.value or not self.finished.value:
            leader = int(self.hits.argmax())
            path, head = self.paths()[leader], self.net.trial_heads[leader]
        with evaluating(self.net):
            features = self.net.features(self.net.encode(images), path)
        return features, head(features)
