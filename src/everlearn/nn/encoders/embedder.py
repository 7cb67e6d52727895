"""A frozen pre-trained network that turns each image into one vector."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.errors import InputError
from everlearn.core.seeding import seeded
from everlearn.nn.cached import is_recording
from everlearn.nn.encoders.pretrained import Pretrained, create_network, feature_vectors
from everlearn.nn.encoders.registry import DEFAULT_ENCODER


class Embedder(Pretrained):
    """An embedding is the network's own summary, then the mean of its map at each of `depths`.

    The summary is what the network's classifier would read: a class token, or a pooled last map.
    Every part has length 1. Depths count blocks or stages from 1. A stored model pins its
    weights with `revision` and `sha256`, as `weights.fetch_weights` describes.
    """

    unit_length = True

    def __init__(
        self,
        name: str = DEFAULT_ENCODER,
        local_file: str | None = None,
        size: int | None = None,
        depths: Sequence[int] | None = None,
        *,
        revision: str | None = None,
        sha256: str | None = None,
    ) -> None:
        with seeded(0, "embedder"):
            network, self.size = create_network(name, size)
        self.depths = _choose_depths(network, name, depths)
        super().__init__(name, network, local_file, revision=revision, sha256=sha256)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """The width of each part."""
        return self._measures[0]

    def forward(self, images: Tensor) -> Tensor:
        """`images` are (N, 3, H, W), from 0 to 255. They are resized if they have another size."""
        parts = self._parts(self.standardise(resize(images, self.size)))
        if not is_recording() and flops.is_counting():
            flops.count(len(images) * self._measures[1])
        parts = [part.float() for part in parts]
        return torch.cat([F.normalize(p, dim=1) for p in parts] if self.unit_length else parts, 1)

    def _parts(self, x: Tensor) -> list[Tensor]:
        if not self.depths:
            return [feature_vectors(self.network(x), self.name)]
        indices = [depth - 1 for depth in self.depths]
        last, maps = self.network.forward_intermediates(x, indices=indices, norm=True)
        summary = self.network.forward_head(last, pre_logits=True)
        return [summary, *(each.mean((2, 3)) for each in maps)]

    @cached_property
    def _measures(self) -> tuple[tuple[int, ...], int]:
        """The parts' widths and one image's FLOPs. Finding them takes a pass, so it is put off."""
        try:
            with flops.measuring() as tally:
                parts = self._parts(self.mean.new_zeros(1, 3, self.size, self.size))
        except (RuntimeError, AssertionError, IndexError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"The encoder {self.name!r} cannot read {self.size}×{self.size} pixels at depths "
                f"{list(self.depths)}. Unset method.input_size, or set method.depths=[]."
            ) from error
        return tuple(part.shape[1] for part in parts), tally.flops


def resize(images: Tensor, size: int) -> Tensor:
    pixels = images.float()
    if pixels.shape[2:] == (size, size):
        return pixels
    return F.interpolate(pixels, size, mode="bicubic", antialias=True).clamp(0, 255)


def _choose_depths(network: Any, name: str, depths: Sequence[int] | None) -> tuple[int, ...]:
    taps = getattr(network, "feature_info", []) if hasattr(network, "forward_intermediates") else []
    count = len(taps)
    if depths is None:
        if count > 1 and taps[0]["reduction"] == taps[count - 1]["reduction"]:  # a transformer
            return (round(0.75 * count),)
        return tuple(range(1, count))[-3:]
    if any(depth > count for depth in depths):
        raise InputError(f"The encoder {name!r} has {count} depths. Lower method.depths.")
    return tuple(sorted(set(depths)))
