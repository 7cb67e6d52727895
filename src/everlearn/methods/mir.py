"""Aljundi et al., "Online continual learning with maximally interfered retrieval", 2019."""

from dataclasses import replace
from typing import Self

import torch
from pydantic import NonNegativeInt, PositiveInt, model_validator

from everlearn.core.batch import Batch
from everlearn.core.errors import InputError
from everlearn.core.state import Counter
from everlearn.learner.base import Losses, Setup
from everlearn.learner.sgd import MemorySize
from everlearn.memory.slots import Slots
from everlearn.methods.er import ReservoirReplay
from everlearn.methods.registry import register
from everlearn.optim.gradients import Gradients, gradients, trainable
from everlearn.optim.rollback import rollback


@register("mir")
class Mir(ReservoirReplay):
    """Experience replay of the images that the coming step would harm most."""

    class Config(ReservoirReplay.Config):
        updates: PositiveInt = 3
        candidates: NonNegativeInt = 50
        """Images drawn from memory and scored, of which `replay_size` are replayed."""
        memory_per_task: MemorySize | None = None
        """Keep this many images of each task in a ring, instead of the reservoir."""

        @model_validator(mode="after")
        def _consistent(self) -> Self:
            if self.candidates < self.replay_size:
                raise ValueError("method.candidates must be at least method.replay_size.")
            resized = self.memory_size != type(self).model_fields["memory_size"].default
            if resized and self.memory_per_task is not None:
                raise ValueError("Set method.memory_size or method.memory_per_task, not both.")
            return self

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.writes_before_task = Counter()

    def build_memory(self) -> Slots:
        if self.config.memory_per_task is None:
            return super().build_memory()
        if self.setup.scenario == "task-free":
            raise InputError("A task-free stream has no memory_per_task. Set method.memory_size.")
        return self.ring(self.config.memory_per_task)

    def rehearse(self, batch: Batch) -> Losses:
        weights, stream = trainable(self.net), self.net.encode(batch.images)
        slots = self.memory.filled() if batch.task is None else self.slots_of_earlier_tasks()
        for _ in self.updates(batch):
            stream_loss = self.cross_entropy(self.net(stream), batch)
            grads = gradients(stream_loss, weights)
            drawn = self.memory.draw(self.config.candidates, slots)
            past = self.most_interfered(replace(drawn, images=self.augment(drawn.images)), grads)
            replay_loss = self.cross_entropy(self.net(past.images), past)
            self.optimizer.step_on_sum(weights, gradients(replay_loss, weights), grads)
        return {"stream": stream_loss.detach(), "replay": replay_loss.detach()}

    @torch.no_grad()
    def most_interfered(self, candidates: Batch, grads: Gradients) -> Batch:
        """The candidates whose loss would rise most after a step down `grads`."""
        if len(candidates) <= self.config.replay_size:
            return candidates
        images = self.net.encode(candidates.images)
        with rollback(self.net):
            before = self.image_losses(self.net(images), candidates)
        with rollback(self.net):
            self.optimizer.step(trainable(self.net), grads, trial=True)
            after = self.image_losses(self.net(images), candidates)
        return candidates[(after - before).topk(self.config.replay_size).indices]

    def end_task(self, task: int) -> None:
        self.writes_before_task.value = self.memory.writes.value

    def slots_of_earlier_tasks(self) -> list[int]:
        serials, last = self.memory.serials.values, self.writes_before_task.value
        return [slot for slot in self.memory.filled() if serials[slot] <= last]
