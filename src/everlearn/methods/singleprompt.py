"""SinglePrompt (2026), after its authors' code, efficient-learning-lab/SinglePrompt."""

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.learner.base import Losses, Setup
from everlearn.learner.prompting import PromptLearner
from everlearn.learner.sgd import Rate
from everlearn.methods.registry import register
from everlearn.nn.augment import Augment
from everlearn.nn.backbones.prompts import prompted
from everlearn.nn.head import CosineHead


@register("singleprompt")
class SinglePrompt(PromptLearner):
    """One prefix for all images and a cosine head, trained on the classes of each batch alone."""

    class Config(PromptLearner.Config):
        lr: Rate = 0.005
        updates: PositiveInt = 3
        prompt_blocks: PositiveInt = 5
        """The first blocks, which take a prefix."""
        prompt_length: int = Field(20, ge=1, le=1000)
        """Keys in a prefix. It has as many values."""
        temperature: PositiveFloat = 0.1
        """Logits are cosines divided by this."""
        augment: bool = True
        """Crop and flip the images anew for each step."""

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup, config.prompt_blocks)
        self.net.head = CosineHead(self.width, setup.seed, 1 / config.temperature)
        self.augment = Augment(setup.seed, setup.flip, config.augment)
        shape = (config.prompt_blocks, 1, 2, config.prompt_length, self.width)
        self.prefixes = self.uniform("prefixes", *shape)

    def observe(self, batch: Batch) -> Losses:
        for _ in self.updates(batch):
            features = self.features(self.augment(batch.images), None)
            losses = self.step({"stream": self.masked_loss(features, batch, whole_task=False)})
        return losses

    def features(self, images: Tensor, task: int | None) -> Tensor:
        class_position = self.vit.network.pos_embed[0, 0]
        return prompted(self.vit, images, (self.prefixes + class_position).unbind())[:, 0]
