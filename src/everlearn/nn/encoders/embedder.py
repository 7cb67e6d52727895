"""A frozen pre-trained network that turns each image into one vector."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.errors import InputError
from everlearn.core.seeding import seeded
from everlearn.encoders.encoding import VIEWS
from everlearn.encoders.views import depths_read
from everlearn.nn.cached import is_recording
from everlearn.nn.encoders.pretrained import Pretrained, create_network, feature_vectors
from everlearn.nn.encoders.registry import DEFAULT_ENCODER
from everlearn.nn.encoders.views import edges, layout, peaks, texture

_POOLINGS = {"texture": texture, "peaks": peaks, "layout": layout}


class Embedder(Pretrained):
    """An embedding is the `views` side by side, in the order of `VIEWS`, in parts of length 1.

    The summary is what the network's classifier would read (a class token, or a pooled last map),
    then the mean of its map at each of `depths`, which count blocks or stages from 1. A network
    that does not show its inner maps has only "summary" and "edges". A stored model pins its
    weights with `revision` and `sha256`.
    """

    unit_length = True

    def __init__(
        self,
        name: str = DEFAULT_ENCODER,
        local_file: str | None = None,
        size: int | None = None,
        depths: Sequence[int] | None = None,
        *,
        views: Collection[str] = ("summary",),
        revision: str | None = None,
        sha256: str | None = None,
    ) -> None:
        with seeded(0, "embedder"):
            network, self.size = create_network(name, size)
        self.depths = _choose_depths(network, name, depths)
        self.shows_maps = all(
            hasattr(network, e) for e in ("forward_intermediates", "feature_info")
        )
        possible = VIEWS if self.shows_maps else ("summary", "edges")
        self._views: list[str] = [view for view in possible if view in views]
        super().__init__(name, network, local_file, revision=revision, sha256=sha256)

    @property
    def views(self) -> dict[str, int]:
        """The width of each view."""
        others = [view for view in self._views if view != "summary"]
        split = len(self.widths) - len(others)
        widths = dict(zip(others, self.widths[split:], strict=True))
        return {view: widths.get(view, sum(self.widths[:split])) for view in self._views}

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

    def maps(self, x: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        """The network's last features, and the maps that the views read, by depth."""
        depths = sorted({depth for view in self._views for depth in self._read[view]})
        if not depths:
            return self.network.forward_features(x), {}
        indices = [depth - 1 for depth in depths]
        last, maps = self.network.forward_intermediates(x, indices=indices, norm=True)
        return last, dict(zip(depths, maps, strict=True))

    def parts_from(self, x: Tensor, last: Tensor, maps: dict[int, Tensor]) -> list[Tensor]:
        parts = []
        for view in self._views:
            read = [maps[depth] for depth in self._read[view]]
            if view == "summary":
                parts.append(self.network.forward_head(last, pre_logits=True))
                parts += [each.mean((2, 3)) for each in read]
            else:
                parts.append(edges(x) if view == "edges" else _POOLINGS[view](*read))
        return parts

    @property
    def _read(self) -> dict[str, list[int]]:
        return depths_read(len(self.network.feature_info), self.depths)

    def _parts(self, x: Tensor) -> list[Tensor]:
        if self.shows_maps and (self.depths or self._views != ["summary"]):
            return self.parts_from(x, *self.maps(x))
        return [
            edges(x) if view == "edges" else feature_vectors(self.network(x), self.name)
            for view in self._views
        ]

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
