"""What every kind of model has, and what it may refuse."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.classifier.index import Index, Key
from everlearn.classifier.journal import Journal
from everlearn.classifier.predicting import Predictor, Scores
from everlearn.classifier.reading import Reader
from everlearn.classifier.spec import ModelSpec
from everlearn.core.errors import InputError
from everlearn.data.sources import Item

if TYPE_CHECKING:
    from everlearn.classifier.models.closed_form import ClosedFormModel

State = tuple[dict[str, Tensor], dict[str, Any]]
"""The tensors and metadata of a model file."""


class Threshold(NamedTuple):
    """The precision that `tune` was asked for, and the confidence that gave it."""

    precision: float = 0.0
    confidence: float = 0.0
    stale: bool = False
    """Whether the model's answers have changed since, so that the precision may not hold."""


@dataclass(frozen=True, eq=False)
class Model:
    spec: ModelSpec
    device: torch.device
    index: Index
    threshold: Threshold

    @property
    def counts(self) -> Tensor:
        raise NotImplementedError

    @property
    def classes(self) -> dict[str, int]:
        return dict(zip(self.index.classes, self.counts.tolist(), strict=True))

    @property
    def weights(self) -> Mapping[str, str | None]:
        """The `name`, `sha256` and `revision` of the pre-trained weights, if there are any."""
        raise NotImplementedError

    @property
    def view_weights(self) -> dict[str, float]:
        return {}

    def prepare(
        self, items: Mapping[Key, Item], reader: Reader, journal: Journal | None, ray: str | None
    ) -> dict[Key, np.ndarray]:
        """What `taught` needs of each readable item: its embedding, or its pixels."""
        raise NotImplementedError

    def taught(self, lesson: Index, prepared: Mapping[Key, np.ndarray]) -> Self:
        """The model after a lesson. Its rows that are not in `prepared` are known already."""
        raise NotImplementedError

    def network(self) -> nn.Module:
        """From uint8 pixels to probabilities and familiarity, in PyTorch."""
        raise NotImplementedError

    def closed_form(self, action: str) -> "ClosedFormModel":
        """This model, if it keeps sums over embeddings. `action` is for the refusal."""
        raise InputError(
            f"A {self.spec.learner.name} model cannot {action}: what it learned is mixed into its "
            "weights. Teach a new model, with the method slda or ridge."
        )

    def editable(self, action: str) -> "ClosedFormModel":
        """This model, if it also keeps each image's embedding."""
        model = self.closed_form(action)
        if self.spec.classifier.fixed_size:
            raise InputError(
                f"A fixed-size model cannot {action}, because it does not keep each image's "
                "embedding. Teach a new model without classifier.fixed_size."
            )
        return model

    @property
    def is_editable(self) -> bool:
        return self.spec.learner.closed_form and not self.spec.classifier.fixed_size

    @cached_property
    def predictor(self) -> Predictor:
        self.require_classes()
        classes, framing, threshold = self.index.classes, self.spec.framing, self.threshold
        return Predictor(classes, framing, self._scoring(), threshold.confidence, self.device.type)

    def ready(self) -> Self:
        """A writer solves and calibrates here, so that readers need not."""
        if self.index.classes:
            _ = self.predictor
        return self

    def hurried(self, earlier: "Model") -> Self:
        """This model after a lesson, but quicker to get ready, at a small cost in exactness."""
        return self

    def settled(self) -> Self:
        """This model, exact again."""
        return self

    def updated(self, **fields: Any) -> Self:
        """With other names, settings or thresholds, none of which needs calibrating again."""
        return replace(self, **fields)

    def changed_from(self, earlier: "Model") -> Self:
        """This model, with its threshold marked as stale if it answers unlike the earlier one."""
        if not self.threshold.precision or self.threshold.stale or self._basis == earlier._basis:
            return self
        return replace(self, threshold=self.threshold._replace(stale=True))

    def after(self, earlier: "Model") -> Self:
        """This model, with what it can reuse of the one that it replaces."""
        return self

    def require_classes(self) -> None:
        if not self.index.classes:
            raise InputError("The model has no classes yet. Teach it some images with learn.")

    def state(self) -> State:
        tensors, metadata = self.index.state()
        return tensors, metadata | {"settings": self.spec.settings(), "threshold": self.threshold}

    @property
    def _basis(self) -> tuple[object, ...]:
        """It differs after any one change but a new name for a class."""
        return self.counts.tolist(), self.index.labels.tolist(), self.spec.settings()

    def _scoring(self) -> Callable[[np.ndarray], Scores]:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "predictor"}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
