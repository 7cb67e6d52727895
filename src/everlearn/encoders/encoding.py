"""What decides an embedding, and what every encoder can do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol, get_args

import numpy as np

if TYPE_CHECKING:
    from onnx import ModelProto

View = Literal["summary", "texture", "peaks", "layout", "edges"]
VIEWS: tuple[View, ...] = get_args(View)

INT8_RECIPE = 1
"""The version of the conversion to int8. Embeddings of different recipes must not be mixed."""


@dataclass(frozen=True)
class Encoding:
    """All that decides an embedding: the views side by side, in parts of length 1."""

    name: str
    size: int
    """The side of the square that the encoder reads."""
    depths: tuple[int, ...]
    """Blocks or stages, from 1, whose mean joins the network's own output in the summary."""
    views: dict[str, int]
    """The width of each view, in the order of `VIEWS`."""
    summary_width: int
    """The width of an embedding's first part, which cosines are taken of."""
    sha256: str
    revision: str | None
    """The commit on the hub that the weights came from."""
    int8_recipe: int | None
    """None for float32."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "depths", tuple(self.depths))  # JSON gives a list

    @property
    def width(self) -> int:
        return sum(self.views.values())

    @property
    def fast(self) -> bool:
        return self.int8_recipe is not None


class Encoder(Protocol):
    """Threads may share one. A pickled one carries its weights, for machines that lack them."""

    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """From uint8 (N, 3, size, size) to float32 (N, width)."""
        ...

    def evidence(self, pixels: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Where in one image a logit comes from, given its gradient by the embedding.

        The map is (16, 16), from 0 to 1.
        """
        ...

    def graph(self) -> ModelProto:
        """From "pixels", float32 (batch, 3, size, size) between 0 and 255, to "embeddings"."""
        ...
