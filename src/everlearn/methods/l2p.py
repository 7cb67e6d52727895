"""Learning to Prompt (Wang et al., CVPR 2022)."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor
from torch.nn import functional as F

from everlearn.core.batch import Batch
from everlearn.learner.base import Losses, Setup
from everlearn.learner.prompting import PromptLearner, Start
from everlearn.learner.sgd import Rate
from everlearn.methods.registry import register
from everlearn.nn.backbones.prompts import prompted


@register("l2p")
class L2P(PromptLearner):
    """Each image takes, from a pool, the prompts whose keys are nearest to it, as extra tokens."""

    class Config(PromptLearner.Config):
        lr: Rate = 0.001875
        """Learning rate of the prompts and keys."""
        head_lr: Rate | None = 0.01
        """Learning rate of the head, which is too slow for one pass at theirs. Unset: theirs."""
        pool_size: int = Field(10, ge=1, le=1000)
        """Prompts in the pool."""
        prompts_per_image: int = Field(5, ge=1)
        """Prompts that each image takes."""
        prompt_length: int = Field(5, ge=1, le=1000)
        """Tokens in a prompt."""
        key_weight: NonNegativeFloat = 0.1
        """Weight of the loss that pulls the chosen keys towards the image's query."""
        key_start: Start = "small"
        """Keys start in [0, 0.01) as the authors' do, or `wide` in [-1, 1) as in the ports."""
        prompt_start: Start | None = None
        """The same for prompts. Unset: small on a network with small tokens, such as DINOv2."""
        readout: Literal["prompts", "class-token"] = "class-token"
        """What the head reads: the class token, or as in the paper the prompts' mean output."""

        @model_validator(mode="after")
        def _pool_suffices(self) -> Self:
            if self.prompts_per_image > self.pool_size:
                raise ValueError("method.prompts_per_image cannot exceed method.pool_size.")
            return self

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.keys = self.uniform("keys", config.pool_size, self.width, start=config.key_start)
        shape = (config.pool_size, config.prompt_length, self.width)
        # Near zero, with no blank patch to rest on, a step would turn a prompt right round.
        start = config.prompt_start or ("small" if self.has_small_tokens() else "wide")
        self.pool = self.uniform("pool", *shape, start=start)

    def observe(self, batch: Batch) -> Losses:
        query = self.query(batch.images)
        for _ in self.updates(batch):
            cosines, chosen = self.choose(query)
            losses = self.clipped_step(
                {
                    "stream": self.masked_loss(self.read(batch.images, chosen), batch),
                    "keys": -self.config.key_weight * cosines.sum(1).mean(),
                },
                head_lr=self.config.head_lr,
            )
        return losses

    def end_task(self, task: int) -> None:
        self.optimizer.reset()

    def features(self, images: Tensor, task: int | None) -> Tensor:
        return self.read(images, self.choose(self.query(images))[1])

    def choose(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """Each image chooses alone. A vote of the batch would tell the task of a test batch."""
        return (query @ F.normalize(self.keys).T).topk(self.config.prompts_per_image)

    def read(self, images: Tensor, chosen: Tensor) -> Tensor:
        """What the head reads of the images with their chosen prompts."""
        # As a product, because the gradient of indexing is summed in no fixed order.
        picks = F.one_hot(chosen, len(self.pool)).to(self.pool)
        tokens = (picks @ self.pool.flatten(1)).unflatten(2, self.pool.shape[1:]).flatten(1, 2)
        outputs = prompted(self.vit, images, tokens=self.like_patches(tokens))
        if self.config.readout == "class-token":
            return outputs[:, 0]
        return outputs[:, 1 : 1 + tokens.shape[1]].mean(1)

    def has_small_tokens(self) -> bool:
        """The class token's largest value is 0.12 in DINOv2-small, and over 1 in ViT-Tiny."""
        return bool(self.vit.network.cls_token.abs().max() < 0.5)

    def like_patches(self, tokens: Tensor) -> Tensor:
        """Move prompts towards a blank patch, if the network's own tokens are small.

        DINOv2 treats prompts between -1 and 1 as class tokens, and they drown the image.
        """
        vit = self.vit.network
        scale, blank = vit.cls_token.abs().max().clamp(0.1, 1), vit.patch_embed.proj.bias
        return scale * tokens + (0 if blank is None else (1 - scale) * blank)
