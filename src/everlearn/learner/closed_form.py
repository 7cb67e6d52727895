"""The base of methods that keep sums over a frozen encoder's embeddings, and solve for a head."""

import copy
import hashlib
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, PositiveInt, field_validator
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.batch import Batch
from everlearn.core.errors import InputError
from everlearn.core.layout import Layout, Scenario
from everlearn.core.state import pad_to
from everlearn.learner.base import Learner, Losses, Setup
from everlearn.nn.cached import is_recording
from everlearn.nn.config import ModelConfig, refuse_model_settings
from everlearn.nn.encoders.embedder import Embedder
from everlearn.nn.encoders.registry import DEFAULT_ENCODER

_ROWS_AT_ONCE = 2048
_REMEMBERED_BYTES = 256 * 2**20


class SolvedHead(nn.Module):
    """A linear classifier that depends on its data only through sums, so order cannot matter.

    It computes in float64, which not every accelerator has, so it stays on the CPU.
    """

    counts: Tensor
    sums: Tensor
    products: Tensor

    def __init__(self, config: Any, width: int, seed: int) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("counts", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("sums", torch.zeros(0, width, dtype=torch.float64))
        self.register_buffer("products", torch.zeros(width, width, dtype=torch.float64))
        self._derived: tuple[Tensor, Tensor] | None = None

    def features(self, embeddings: Tensor) -> Tensor:
        """What the linear classifier reads. It starts with the embedding itself."""
        return embeddings

    def solve(self, counts: Tensor, means: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
        """Weights and biases, given the classes seen and the scatter around their means."""
        raise NotImplementedError

    def grow(self, classes: int) -> None:
        pad_to(self.counts, classes)
        pad_to(self.sums, classes)
        self._derived = None

    def add(self, embeddings: Tensor, labels: Tensor, sign: int = 1) -> None:
        for rows, own in zip(*(t.split(_ROWS_AT_ONCE) for t in (embeddings, labels)), strict=True):
            features, own = self.features(rows.cpu().double()), own.cpu()
            self.counts += sign * own.bincount(minlength=len(self.counts))
            self.sums.index_add_(0, own, features, alpha=sign)
            self.products.addmm_(features.T, features, alpha=sign)
            flops.count(2 * len(features) * self.products.numel())
        self._derived = None

    def absorb(self, other: Self, labels: Tensor) -> None:
        """Add another head's sums. Its classes are `labels` here."""
        self.counts.index_add_(0, labels, other.counts)
        self.sums.index_add_(0, labels, other.sums)
        self.products += other.products
        self._derived = None

    def without(self, embeddings: Tensor, labels: Tensor) -> Self:
        head = copy.deepcopy(self)
        head.add(embeddings, labels, sign=-1)
        return head

    def clear(self) -> None:
        self.counts, self.sums = self.counts[:0].clone(), self.sums[:0].clone()
        self.products.zero_()
        self._derived = None

    def forward(self, embeddings: Tensor) -> Tensor:
        """Scores in float64. A class with no image scores minus infinity, once any has one."""
        return F.linear(self.features(embeddings.cpu().double()), *self.solution())

    def solution(self) -> tuple[Tensor, Tensor]:
        if self._derived is None:
            weight, bias = torch.zeros_like(self.sums), self.sums.new_zeros(len(self.sums))
            if (seen := self.counts > 0).any():
                counts, sums = self.counts[seen].double(), self.sums[seen]
                means = sums / counts[:, None]
                solved, offset = self.solve(counts, means, self.products - means.T @ sums)
                # What all classes share changes no answer, and would cost float32 its precision.
                weight[seen], bias[seen] = solved - solved.mean(0), offset - offset.mean()
                bias[~seen] = -torch.inf
            self._derived = weight, bias
        return self._derived

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._derived = None
        super()._load_from_state_dict(*args, **kwargs)


class ClosedFormLearner(Learner):
    """A subclass names its `Head`."""

    class Config(Learner.Config):
        input_size: int | None = Field(None, ge=8, le=1024)
        """Side of the square that the encoder reads. Unset: the size that it was trained at."""
        depths: tuple[PositiveInt, ...] | None = None
        """Blocks or stages, from 1, whose mean joins the encoder's output. Unset: by its kind."""

        @field_validator("depths", mode="before")
        @classmethod
        def _listed(cls, depths: Any) -> Any:
            if isinstance(depths, str):
                return depths.split(",")
            return [depths] if isinstance(depths, int) else depths

    Head: ClassVar[type[SolvedHead]]
    model_defaults: ClassVar[Mapping[str, Any]] = {"encoder": DEFAULT_ENCODER}

    takes_backbone = False

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__(config, setup)
        self.embedder = build_embedder(config, setup.model)
        self.head = self.Head(config, sum(self.embedder.widths), setup.seed)

    @classmethod
    def require(cls, scenario: Scenario, model: ModelConfig) -> None:
        super().require(scenario, model)
        if model.encoder is None:
            raise InputError(f"{cls.name} needs a pre-trained encoder. Set model.encoder.")
        pyramid = ("pyramid", "encoder_layers", "ccm")
        refuse_model_settings(cls.name, model, pyramid, "it pools the maps in method.depths")
        refuse_model_settings(cls.name, model, ["train_encoder"], "its encoder is frozen")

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


def build_embedder(config: Any, model: ModelConfig) -> Embedder:
    name = model.encoder or DEFAULT_ENCODER
    return Embedder(name, model.encoder_weights, config.input_size, config.depths)
