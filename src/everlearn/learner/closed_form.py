"""The base of methods that keep sums over a frozen encoder's embeddings, and solve for a head."""

import hashlib
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.errors import InputError
from everlearn.core.layout import Layout, Scenario
from everlearn.heads.methods import Method
from everlearn.learner.base import Learner, Losses, Setup
from everlearn.learner.solved_head import FusedHeads, SolvedHead
from everlearn.nn.cached import is_recording
from everlearn.nn.config import PYRAMID_SETTINGS, ModelConfig, refuse_model_settings
from everlearn.nn.encoders.embedder import Embedder
from everlearn.nn.encoders.registry import DEFAULT_ENCODER

_REMEMBERED_BYTES = 256 * 2**20


class ClosedFormLearner(Learner):
    """A subclass's `Config` is also one of the methods of `everlearn.heads`."""

    class Config(Method, Learner.Config):
        pass

    closed_form = True
    model_defaults: ClassVar[Mapping[str, Any]] = {"encoder": DEFAULT_ENCODER}

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__(config, setup)
        model = setup.model
        name, file = model.encoder or DEFAULT_ENCODER, model.encoder_weights
        if model.backbone:  # so that one setting gives every method of a sweep the same network
            name, file = model.backbone, model.backbone_weights
        size = config.input_size or model.input_size
        self.embedder = Embedder(name, file, size, config.depths, views=config.views)
        self.head: SolvedHead | FusedHeads
        if config.views == ("summary",):
            self.head = SolvedHead(config, self.embedder.views["summary"], setup.seed)
        else:
            self.head = FusedHeads(config, self.embedder.views, setup.seed)

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        super().require(scenario, model)
        if model.encoder is None:
            raise InputError(f"{cls.name} needs a pre-trained encoder. Set model.encoder.")
        why = "it pools the maps in method.depths"
        refuse_model_settings(cls.name, model, PYRAMID_SETTINGS, why)
        refuse_model_settings(cls.name, model, ["train_encoder"], "its encoder is frozen")
        if model.train == "lora" or model.pretrained is False:
            raise InputError(
                f"{cls.name} reads a frozen, pre-trained backbone. "
                "Leave model.train and model.pretrained unset."
            )

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.head.grow(layout.classes)

    def observe(self, batch: Batch) -> Losses:
        if batch.epoch == 0:  # a second pass has nothing to add
            self.head.add(self.embedder(batch.images), batch.labels)
        return {}

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        return self.within(self.head(self._recall(images)).float().to(images.device), task)

    def inspect(self, images: Tensor, task: int | None = None) -> dict[str, Tensor]:
        return {"embedding": self._recall(images).clone()}

    def _recall(self, images: Tensor) -> Tensor:
        """Evaluation shows the same batches after every task, so their embeddings are kept.

        The key is a whole batch, so a kept answer is bit for bit what the encoder would give.
        """
        if is_recording():
            return self.embedder(images)
        kept: dict[Any, Tensor] = self.embedder.derive("batches", dict)
        key = images.shape, hashlib.sha256(images.cpu().contiguous().numpy().tobytes()).digest()
        if key in kept:
            return kept[key]
        embeddings = self.embedder(images).cpu()
        if sum(each.nbytes for each in kept.values()) < _REMEMBERED_BYTES:
            kept[key] = embeddings
        return embeddings
