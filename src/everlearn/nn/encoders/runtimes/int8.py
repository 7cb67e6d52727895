"""An embedder with int8 weights on ONNX Runtime. It is converted once and kept in the cache."""

import copy
import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from everlearn.core import tensor_file
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.folders import cache_folder
from everlearn.core.log import warn
from everlearn.nn.encoders.embedder import Embedder, resize
from everlearn.nn.encoders.runtimes.session import Session

RECIPE = 1
"""The version of the conversion. Embeddings of different recipes must not be mixed."""
OPSET = 20  # the first with a GELU operator

_KIND = "int8 encoder"
_converting = threading.Lock()  # PyTorch's exporter is not safe between threads


@dataclass(repr=False, eq=False)
class Int8Embedder:
    """Called like the `Embedder` that it was made from, on the CPU. Threads may share it.

    A pickled one carries its graph, so that every machine of a cluster runs the same weights.
    """

    graph: bytes
    name: str
    size: int
    depths: list[int]
    widths: list[int]
    views: dict[str, int]
    weights: dict[str, str]
    """The record of the weights that were converted."""

    @classmethod
    def cached(cls, build: Callable[[], Embedder], **identity: Any) -> Self:
        """The conversion of `build()`, which is called only if the cache lacks it.

        `identity` is all that decides the embeddings: the weights' SHA-256, size, depths and views.
        """
        key = hashlib.sha256(json.dumps([RECIPE, identity], sort_keys=True).encode()).hexdigest()
        path = cache_folder() / "encoders" / f"{key[:32]}.safetensors"
        with _converting:
            with suppress(InputError):  # it is missing or damaged
                tensors, metadata = tensor_file.load(path, _KIND, RECIPE)
                return cls(tensors["graph"].numpy().tobytes(), **metadata["embedder"])
            converted = cls.convert(build())
            fields = asdict(converted)
            graph = torch.frombuffer(bytearray(fields.pop("graph")), dtype=torch.uint8)
            try:
                tensor_file.save(path, {"graph": graph}, {"embedder": fields}, _KIND, RECIPE)
            except EverlearnError as error:
                warn(f"{error} The fast encoder will have to be converted again next time.")
            return converted

    @classmethod
    def convert(cls, embedder: Embedder) -> Self:
        from everlearn.nn.encoders.runtimes.graphs import trace

        pixels = torch.zeros(1, 3, embedder.size, embedder.size, dtype=torch.uint8)
        model = trace(_pruned(embedder), pixels, ["pixels", "embeddings"], opset=OPSET, int8=True)
        return cls(
            model.SerializeToString(),
            embedder.name,
            embedder.size,
            list(embedder.depths),
            list(embedder.widths),
            dict(getattr(embedder, "views", {})),
            dict(embedder.record.value),
        )

    def __call__(self, images: Tensor) -> Tensor:
        """`images` are (N, 3, H, W), from 0 to 255. They are resized if they have another size."""
        if not len(images):
            return torch.empty(0, sum(self.widths))
        pixels = resize(images.cpu(), self.size).round().to(torch.uint8)
        return torch.from_numpy(self._session.each(pixels.numpy(), torch.get_num_threads())[0])

    @cached_property
    def _session(self) -> Session:
        return Session(self.graph)

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self)


def _pruned(embedder: Embedder) -> Embedder:
    """A copy on the CPU. If only the class token of the last block is read, it drops the rest."""
    embedder = copy.deepcopy(embedder).cpu()
    network = embedder.network
    if type(network).__name__ == "VisionTransformer" and network.global_pool == "token":
        count = len(network.blocks)
        plain = type(network.blocks[-1]).__name__ == "Block"
        # Views read no deeper than three quarters of the way.
        if plain and count >= 4 and count not in embedder.depths:
            network.blocks[-1] = _ClassTokenBlock(network.blocks[-1], network.num_prefix_tokens)
    return embedder


class _ClassTokenBlock(nn.Module):
    def __init__(self, block: Any, tokens: int) -> None:
        super().__init__()
        self.block, self.tokens = block, tokens

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        x = (x + block.ls1(block.attn(block.norm1(x))))[:, : self.tokens]
        return x + block.ls2(block.mlp(block.norm2(x)))
