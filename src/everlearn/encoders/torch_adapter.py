"""The encoder for all that needs torch: timm's networks, users' own networks, and GPUs."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, load_from_string
from torch.nn import functional as F

from everlearn.core.device import choose_device, exact_arithmetic
from everlearn.core.errors import EverlearnError, InputError
from everlearn.encoders import evidence
from everlearn.encoders.cache import cached_graph
from everlearn.encoders.encoding import INT8_RECIPE, Encoding
from everlearn.encoders.factory import FAST_SIZE, whole_patches
from everlearn.encoders.graph import image_by_image
from everlearn.encoders.session import Session
from everlearn.nn.encoders.embedder import Embedder
from everlearn.nn.encoders.registry import patch_size
from everlearn.nn.encoders.tracing import trace

_NAMES = ["pixels", "embeddings"]


def describe(
    name: str,
    weights_file: str | None,
    size: int | None,
    depths: Sequence[int] | None,
    views: Sequence[str],
    fast: bool,
) -> Encoding:
    if fast and size is None:
        size = whole_patches(FAST_SIZE, patch_size(name))
    embedder = Embedder(name, weights_file, size, depths, views=views)
    if not embedder.views:
        raise InputError(f"The encoder {name!r} has the views summary and edges only.")
    if not embedder.record.value:
        raise InputError(f"The encoder {name!r} has no weights. Set model.encoder_weights.")
    return Encoding(
        name=name,
        size=embedder.size,
        depths=embedder.depths,
        views=embedder.views,
        summary_width=embedder.widths[0],
        sha256=embedder.record.value["sha256"],
        revision=embedder.record.revision,
        int8_recipe=INT8_RECIPE if fast else None,
    )


def load_encoder(encoding: Encoding, weights_file: str | None, device: str) -> "TorchEncoder":
    embedder = Embedder(
        encoding.name,
        weights_file,
        encoding.size,
        encoding.depths,
        views=encoding.views,
        revision=encoding.revision,
        sha256=encoding.sha256,
    )
    if not encoding.fast:
        return TorchEncoder(embedder, None, device)
    pixels = torch.zeros(1, 3, encoding.size, encoding.size)
    graph = cached_graph(
        ["traced", asdict(encoding)], lambda: trace(embedder, pixels, _NAMES, in_int8=True)
    )
    return TorchEncoder(embedder, graph if isinstance(graph, bytes) else graph.read_bytes(), "cpu")


class TorchEncoder:
    """An `Encoder`. With `in_int8`, the embedder as an int8 graph, it embeds with that."""

    def __init__(self, embedder: Embedder, in_int8: bytes | None, device: str) -> None:
        self.device = choose_device(device)
        self.embedder, self.in_int8 = embedder.to(self.device), in_int8

    @torch.no_grad()
    def embed(self, pixels: np.ndarray) -> np.ndarray:
        if not len(pixels):
            return np.empty((0, sum(self.embedder.widths)), np.float32)
        if self.in_int8:
            (embeddings,) = self._session.each(pixels.astype(np.float32))
        else:
            with exact_arithmetic(self.device):
                embeddings = self.embedder(torch.tensor(pixels, device=self.device)).cpu().numpy()
        if not np.isfinite(embeddings).all():
            name = self.embedder.name
            raise EverlearnError(f"The encoder {name!r} gave values that are not finite.")
        return embeddings

    def evidence(self, pixels: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        embedder = self.embedder
        if not embedder.shows_maps:
            return evidence.heat_map([])
        with torch.inference_mode(False), torch.enable_grad():
            x, blank_x = (
                embedder.standardise(torch.tensor(each[None], device=self.device))
                for each in (pixels, evidence.blank_like(pixels))
            )
            last, maps = embedder.maps(x)
            inputs = [each.requires_grad_() for each in (last, *maps.values())]
            parts = [F.normalize(part, dim=1) for part in embedder.parts_from(x, last, maps)]
            logit = torch.cat(parts, 1)[0] @ torch.tensor(gradient).to(x)
            if not logit.requires_grad:  # the edges view alone reads no map
                return evidence.heat_map([])
            by_maps = torch.autograd.grad(logit, inputs, allow_unused=True)
        blank_last, blanks = embedder.maps(blank_x)
        return evidence.heat_map(
            (_channels_last(seen - blank), _channels_last(by_map))
            for seen, blank, by_map in zip(
                inputs, (blank_last, *blanks.values()), by_maps, strict=True
            )
            # A transformer's last features are tokens, and only its class token is read.
            if by_map is not None and seen.ndim == 4
        )

    def graph(self) -> ModelProto:
        if self.in_int8:
            return image_by_image(load_from_string(self.in_int8))
        pixels = torch.zeros(2, 3, self.embedder.size, self.embedder.size)
        return trace(self._on_cpu(), pixels, _NAMES, any_batch=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchEncoder, (self._on_cpu(), self.in_int8, "cpu" if self.in_int8 else "auto")

    def _on_cpu(self) -> Embedder:
        return copy.deepcopy(self.embedder).cpu()

    @cached_property
    def _session(self) -> Session:
        assert self.in_int8 is not None
        return Session(self.in_int8)


def _channels_last(maps: torch.Tensor) -> np.ndarray:
    return maps[0].detach().permute(1, 2, 0).cpu().numpy()
