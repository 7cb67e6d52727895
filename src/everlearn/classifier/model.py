"""What the two kinds of model share: named classes, and a ledger of the images taught."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.classifier.calibration import Calibration
from everlearn.classifier.encoding import Journal
from everlearn.classifier.reading import DIGEST_BYTES, Skipped
from everlearn.classifier.recipe import Recipe
from everlearn.core.errors import InputError
from everlearn.data.sources import Item

Example = tuple[bytes, str]
"""An image's digest and its class."""


class Model:
    """The ledger has a row for each example. A fixed-size model keeps it empty."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.classes: list[str] = []
        self.digests: list[bytes] = []
        self.labels = torch.zeros(0, dtype=torch.int64)
        self.calibration = Calibration()

    @property
    def counts(self) -> Tensor:
        raise NotImplementedError

    @property
    def weights(self) -> dict[str, str]:
        """The record of the pre-trained weights. Empty without an encoder."""
        raise NotImplementedError

    def learn(
        self, lessons: Mapping[Example, Item], skipped: Skipped, journal: Journal
    ) -> list[Example]:
        """Learn new examples, all or none, and return those that could be read."""
        raise NotImplementedError

    def scorer(self) -> nn.Module:
        """From uint8 pixels to probabilities and familiarity."""
        raise NotImplementedError

    def forget(self, keep: Tensor) -> None:
        """Keep only the ledger's rows where `keep` is true."""
        raise NotImplementedError

    def merge(self, other: Any) -> None:
        raise NotImplementedError

    def require_removal(self) -> None:
        raise self._inexact("forget exactly: what it learned is mixed into its weights")

    def require_merging(self) -> None:
        raise self._inexact("be merged exactly: its weights depend on the order of its images")

    def examples(self) -> list[Example]:
        names = (self.classes[label] for label in self.labels.tolist())
        return list(zip(self.digests, names, strict=True))

    def number(self, names: Sequence[str]) -> tuple[list[str], Tensor]:
        """The classes with any new names appended, and the number of each name among them."""
        classes = list(dict.fromkeys([*self.classes, *names]))
        numbers = {name: number for number, name in enumerate(classes)}
        return classes, torch.tensor([numbers[name] for name in names], dtype=torch.int64)

    def enter(self, examples: Sequence[Example]) -> Tensor:
        """Add examples to the ledger, and return their class numbers."""
        self.classes, labels = self.number([name for _, name in examples])
        if not self.recipe.classifier.fixed_size:
            self.digests += [digest for digest, _ in examples]
            self.labels = torch.cat([self.labels, labels])
        return labels

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and metadata of the model file."""
        digests = np.frombuffer(b"".join(self.digests), np.uint8).reshape(-1, DIGEST_BYTES)
        tensors = {
            "images.digests": torch.from_numpy(digests.copy()),
            "images.labels": self.labels,
            **self.calibration.state_dict(prefix="calibration."),
        }
        return tensors, {"settings": self.recipe.settings(), "classes": self.classes}

    def load_state(self, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
        self.classes = list(metadata["classes"])
        joined = tensors["images.digests"].numpy().tobytes()
        self.digests = [
            joined[at : at + DIGEST_BYTES] for at in range(0, len(joined), DIGEST_BYTES)
        ]
        self.labels = tensors["images.labels"]
        self.calibration.load_state_dict(under("calibration.", tensors))
        distinct = len({name for name in self.classes if isinstance(name, str)})
        if distinct != len(self.classes) or len(self.labels) != len(self.digests):
            raise ValueError("its classes or its list of images are inconsistent")
        if ((self.labels < 0) | (self.labels >= distinct)).any():
            raise ValueError("an image belongs to no class")

    def _inexact(self, what: str) -> InputError:
        return InputError(
            f"A {self.recipe.kind.name} model cannot {what}. "
            "Teach a new model, or use the method slda or ridge."
        )


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
