"""The base of methods that learn prompts for a frozen vision transformer, and store no images."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.batch import Batch
from everlearn.core.errors import InputError
from everlearn.core.layout import Scenario
from everlearn.core.log import warn
from everlearn.core.seeding import generator
from everlearn.learner.base import Losses, Setup
from everlearn.learner.sgd import SgdLearner
from everlearn.nn.backbones.backbone import Backbone
from everlearn.nn.backbones.prompts import prompted, require_vit
from everlearn.nn.config import ModelConfig
from everlearn.nn.encoders.registry import DEFAULT_ENCODER
from everlearn.optim.gradients import clipped, detached, gradients, total, trainable
from everlearn.optim.optimizer import OptimizerName

Start = Literal["small", "wide"]


class PromptLearner(SgdLearner):
    """A subclass adds its prompts, `features` and `observe`."""

    class Config(SgdLearner.Config):
        optimizer: OptimizerName = "adam"

    model_defaults: ClassVar[Mapping[str, Any]] = {"backbone": DEFAULT_ENCODER, "train": "head"}

    def __init__(self, config: Any, setup: Setup, prompted_blocks: int = 0) -> None:
        super().__init__(config, setup)
        require_vit(self.vit, prompted_blocks, self.name)
        self.width: int = self.vit.network.embed_dim
        self._competed: set[int] = set()
        self._warned = False

    @property
    def vit(self) -> Backbone:
        return cast(Backbone, self.net.encoder)

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        super().require(scenario, model)
        if model.backbone is None or model.train != "head":
            raise InputError(
                f"{cls.name} learns prompts for a frozen transformer. Name one in model.backbone, "
                "and leave model.train unset."
            )

    def features(self, images: Tensor, task: int | None) -> Tensor:
        """What the head reads at test time."""
        raise NotImplementedError

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        return self.within(self.net.head(self.features(images, task)), task)

    def inspect(self, images: Tensor, task: int | None = None) -> dict[str, Tensor]:
        return {"embedding": self.features(images, task)}

    @torch.no_grad()
    def query(self, images: Tensor) -> Tensor:
        """The class token without prompts, at unit length."""
        return F.normalize(prompted(self.vit, images)[:, 0].float())

    def uniform(self, purpose: str, *shape: int, start: Start = "wide") -> nn.Parameter:
        """New weights, in [-1, 1) if `start` is wide and in [0, 0.01) if it is small."""
        draws = torch.rand(shape, generator=generator(self.setup.seed, "prompts", purpose))
        weights = 2 * draws - 1 if start == "wide" else 0.01 * draws
        return nn.Parameter(weights.to(self.net.head.weight))

    def masked_loss(self, features: Tensor, batch: Batch, whole_task: bool = True) -> Tensor:
        """Cross-entropy among the batch's classes and, where tasks are told, its task's.

        Old classes are left out because nothing is replayed: their logits could only fall.
        """
        mask = torch.zeros_like(self.task_of_class, dtype=torch.bool)
        mask[batch.labels] = True
        if whole_task and batch.task is not None:
            mask |= self.task_mask(batch.task)
        self._warn_if_alone(mask)
        return self.cross_entropy(self.net.head(features).masked_fill(~mask, -torch.inf), batch)

    def clipped_step(
        self, losses: Losses, max_norm: float = 1.0, head_lr: float | None = None
    ) -> Losses:
        """`step`, with the gradient shortened to `max_norm`. The head may have its own rate."""
        weights, head = trainable(self), set(self.net.head.parameters())
        grads = clipped(gradients(total(losses), weights), max_norm)
        for in_head, rate in ((True, head_lr or self.config.lr), (False, self.config.lr)):
            places = [place for place, weight in enumerate(weights) if (weight in head) == in_head]
            self.optimizer.lr = rate
            self.optimizer.step([weights[at] for at in places], [grads[at] for at in places])
        return detached(losses)

    def _warn_if_alone(self, mask: Tensor) -> None:
        """The odd batch of one class does no harm once that class has competed with another."""
        classes = {label for label, competes in enumerate(mask.tolist()) if competes}
        if len(classes) > 1:
            self._competed |= classes
        elif classes - self._competed and not self._warned:
            self._warned = True
            warn(
                f"{self.name} cannot learn a class that arrives alone: its loss compares only the "
                "classes of the present task or batch. Give each at least two classes, or choose "
                "another method, such as slda."
            )
