"""Pham et al., "DualNet: continual learning, fast and slow", 2021."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from everlearn.core.batch import Batch
from everlearn.core.errors import InputError
from everlearn.core.layout import Scenario
from everlearn.learner.base import Losses, Setup
from everlearn.learner.sgd import MemorySize, Rate, ReplayLearner
from everlearn.losses.distillation import DistillationConfig, divergence
from everlearn.memory.slots import Slots
from everlearn.methods.dualnet.networks import FastAndSlow, barlow_twins
from everlearn.methods.registry import register
from everlearn.nn.config import ModelConfig
from everlearn.nn.strong_augment import StrongAugment
from everlearn.optim.gradients import trainable
from everlearn.optim.optimizer import Optimizer
from everlearn.optim.rollback import rollback

# Two images standardise to ±1 whatever they show, and the gradient of that can be huge.
_FEWEST_TO_CORRELATE = 3


@register("dualnet")
class DualNet(ReplayLearner):
    """A slow, self-supervised network whose features gate a fast, supervised one."""

    class Config(DistillationConfig, ReplayLearner.Config):
        updates: PositiveInt = 2
        memory_per_task: MemorySize = 50
        """Images kept of each task."""
        memory_size: MemorySize = 1000
        """Task-free only: images kept in all, in a reservoir."""
        distill_weight: NonNegativeFloat = 2.0
        slow_rounds: NonNegativeInt = 2
        """Rounds of self-supervision for each stream batch; 0 turns it off."""
        slow_updates: PositiveInt = 2
        """Self-supervised steps in each round."""
        slow_size: int = Field(32, ge=2)
        """Images drawn from memory for each self-supervised step."""
        slow_lr: Rate = 3e-4
        """Learning rate of self-supervision."""
        lookahead: float = Field(0.3, ge=0, le=1)
        """The share of each round's change of weights that is kept (β)."""
        redundancy_weight: NonNegativeFloat = 0.002
        """Weight of the off-diagonal terms of the Barlow Twins loss."""

    net: FastAndSlow

    takes_backbone = False

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.distort = StrongAugment(setup.seed, setup.flip, blur_chance=0.5)
        self.slow_optimizer = Optimizer(config.slow_lr)

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        super().require(scenario, model)
        if model.pyramid != "top-down":
            raise InputError(
                f"{cls.name} needs a ResNet, which model.pyramid={model.pyramid!r} leaves out. "
                "Use 'top-down'."
            )

    def build_network(self) -> FastAndSlow:
        return FastAndSlow(self.setup.model, self.setup.image_size, self.setup.seed)

    def build_memory(self) -> Slots:
        if self.setup.scenario == "task-free":
            return self.reservoir(self.config.memory_size, keeps_logits=True)
        return self.ring(self.config.memory_per_task, keeps_logits=True)

    def end_task(self, task: int) -> None:
        self.record_task_targets(task)

    def observe(self, batch: Batch) -> Losses:
        slots = self.memory.before(batch.task)
        slow_losses = self.learn_slowly(batch, slots)
        return {**self.learn_fast(batch, slots), **slow_losses}

    def learn_slowly(self, batch: Batch, slots: list[int]) -> Losses:
        """Barlow Twins with look-ahead, on stored images or, while there are none, on the batch."""
        config, parts = self.config, self.net.slow_parts()
        if not config.slow_rounds or max(len(slots), len(batch)) < _FEWEST_TO_CORRELATE:
            return {}
        weights, from_memory = trainable(*parts), len(slots) >= _FEWEST_TO_CORRELATE
        for _ in range(config.slow_rounds):
            with rollback(*parts, keep=config.lookahead):
                for _ in range(config.slow_updates):
                    source = self.memory.draw(config.slow_size, slots) if from_memory else batch
                    views = self.distort(source.images), self.distort(source.images)
                    first, second = self.net.project_groups(*views)
                    loss = barlow_twins(first, second, config.redundancy_weight)
                    losses = self.slow_optimizer.minimize({"barlow_twins": loss}, weights)
        return losses

    def learn_fast(self, batch: Batch, slots: list[int]) -> Losses:
        """Replay with labels and stored logits, through both networks. Then store the batch."""
        config, stream = self.config, self.net.encode(batch.images)
        for _ in self.updates(batch):
            past = self.memory.draw(config.replay_size, slots)
            new_logits, past_logits = self.net.forward_groups(stream, *self.views(past))
            mask = past.recorded & self.class_mask(past.labels)
            drift = divergence(past_logits, past.logits, mask, config.distill_temperature)
            losses = self.step(
                {
                    "stream": self.cross_entropy(new_logits, batch),
                    "replay": self.cross_entropy(past_logits, past),
                    "distill": config.distill_weight * drift,
                }
            )
        # Where no task will end, the logits on arrival are the targets.
        self.memory.add(batch, new_logits if batch.task is None else None)
        return losses
