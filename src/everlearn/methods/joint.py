from dataclasses import replace

from pydantic import PositiveInt

from everlearn.core.batch import Batch
from everlearn.learner.base import Losses, Setup
from everlearn.methods.finetune import Finetune
from everlearn.methods.registry import register
from everlearn.nn.augment import Augment


@register("joint")
class Joint(Finetune):
    """Offline training on all tasks shuffled together: the upper bound for a network."""

    class Config(Finetune.Config):
        epochs: PositiveInt = 20
        """Passes over the images, times scenario.epochs."""
        augment: bool = True
        """Crop and flip the images."""

    shuffles_tasks = True

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.augment = Augment(setup.seed, setup.flip) if config.augment else None

    @classmethod
    def passes(cls, config: Config) -> int:
        return config.epochs

    def observe(self, batch: Batch) -> Losses:
        if self.augment is not None:
            batch = replace(batch, images=self.augment(batch.images))
        return super().observe(batch)
