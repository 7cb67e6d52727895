"""The one way from images to embeddings: here or on Ray, with PyTorch or in int8."""

import copy
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from everlearn.classifier.journal import Journal
from everlearn.classifier.reading import Framing, Reader
from everlearn.classifier.spec import ModelSpec
from everlearn.core.device import choose_device, exact_arithmetic
from everlearn.core.errors import EverlearnError
from everlearn.core.log import warn
from everlearn.core.progress import progress_bar
from everlearn.core.versions import require_version
from everlearn.data.sources import Item
from everlearn.executors.base import Failure
from everlearn.executors.cluster import RayExecutor
from everlearn.nn.encoders.runtimes import int8
from everlearn.nn.encoders.views import View, ViewEmbedder

_SMALLEST_SHARD, _LARGEST_SHARD = 64, 1024

Encode = Callable[[Tensor], Tensor]
Embeddings = dict[bytes, bytes]
"""By digest, in the precision that they are stored in."""


@dataclass(frozen=True)
class Encoding:
    """All that decides an embedding. The encoder is loaded when the first image needs it."""

    name: str
    local_file: str | None = field(compare=False)
    size: int
    depths: tuple[int, ...]
    views: tuple[View, ...]
    sha256: str
    revision: str | None
    """The commit on the hub that the weights came from."""
    int8_recipe: int | None
    """The version of the conversion to int8. None for PyTorch in float32."""
    device: torch.device

    @classmethod
    def of(cls, spec: ModelSpec, device: torch.device, pinned: Mapping[str, Any]) -> Self:
        """`pinned` is what the method `pinned` gave, or a record of the weights."""
        model, method = spec.model, spec.method
        recipe = pinned.get("int8_recipe", int8.RECIPE) if spec.classifier.fast else None
        return cls(
            name=str(model.encoder),
            local_file=model.encoder_weights,
            size=method.input_size,
            depths=method.depths,
            views=method.views,
            sha256=pinned["sha256"],
            revision=pinned.get("revision"),
            int8_recipe=recipe,
            device=device,
        )

    def pinned(self) -> dict[str, Any]:
        """What a model file must keep, beside its settings, to get the same embeddings later."""
        return {"sha256": self.sha256, "revision": self.revision, "int8_recipe": self.int8_recipe}

    @property
    def fast(self) -> bool:
        return self.int8_recipe is not None

    @property
    def identity(self) -> dict[str, Any]:
        keys = ("name", "size", "depths", "views", "sha256", "int8_recipe")
        return {key: getattr(self, key) for key in keys}

    @cached_property
    def embedder(self) -> ViewEmbedder:
        pinned: dict[str, Any] = {"sha256": self.sha256, "revision": self.revision}
        embedder = ViewEmbedder(
            self.name, self.local_file, self.size, self.depths, views=self.views, **pinned
        )
        return embedder.to(self.device)

    @cached_property
    def runtime(self) -> Encode:
        if self.int8_recipe is None:
            return self.embedder
        require_version("The model's int8 encoder", self.int8_recipe, int8.RECIPE)
        return int8.Int8Embedder.cached(lambda: self.embedder, **self.identity)

    @property
    def dtype(self) -> type[np.floating]:
        """Several views are kept in half precision, to stay under 8 kB an image."""
        return np.float32 if self.views == ("summary",) else np.float16

    @torch.no_grad()
    def __call__(self, pixels: np.ndarray) -> Tensor:
        with exact_arithmetic(self.device):
            embeddings = self.runtime(torch.from_numpy(pixels).to(self.device)).cpu()
        if not embeddings.isfinite().all():
            raise EverlearnError(f"The encoder {self.name!r} gave values that are not finite.")
        return embeddings

    def embed(
        self,
        items: Mapping[bytes, Item],
        framing: Framing,
        reader: Reader,
        journal: Journal | None = None,
        ray: str | None = None,
    ) -> dict[bytes, np.ndarray]:
        """The embeddings of the readable items. Only what `journal` lacks is encoded."""
        identity = json.dumps([self.identity, repr(framing)])
        found = journal.read(identity) if journal else {}
        if missing := {key: item for key, item in items.items() if key not in found}:
            encode = partial(self._on_ray, ray) if ray else self._here
            for batch in encode(missing, framing, reader):
                found |= batch
                if journal:
                    journal.add(identity, batch)
        return {key: np.frombuffer(found[key], self.dtype) for key in items if key in found}

    def _here(
        self, items: Mapping[bytes, Item], framing: Framing, reader: Reader
    ) -> Iterator[Embeddings]:
        keys = list(items)
        for rows, pixels in reader.batches(
            list(items.values()), framing, "Encoding", self.device.type
        ):
            embeddings = self(pixels).numpy().astype(self.dtype)
            yield {keys[row]: each.tobytes() for row, each in zip(rows, embeddings, strict=True)}

    def _on_ray(
        self, address: str, items: Mapping[bytes, Item], framing: Framing, reader: Reader
    ) -> Iterator[Embeddings]:
        left, pairs = dict(items), list(items.items())
        runtime = self.runtime if self.fast else copy.deepcopy(self.embedder).cpu()
        work = partial(_encode_shard, replace(self), runtime, framing)
        with (
            RayExecutor(address, gpu=not self.fast) as executor,
            progress_bar("Encoding on Ray", len(pairs)) as update,
        ):
            # Several shards a worker, so that a slow node does not hold the others up.
            size = math.ceil(len(pairs) / (4 * executor.slots))
            size = min(max(size, _SMALLEST_SHARD), _LARGEST_SHARD)
            shards = [dict(pairs[start : start + size]) for start in range(0, len(pairs), size)]
            for number, outcome in executor.map(work, shards):
                if isinstance(outcome, Failure):
                    raise EverlearnError(f"A shard could not be encoded on Ray. {outcome.message}")
                update(advance=len(shards[number]))
                for digest in outcome:
                    del left[digest]
                reader.report(len(pairs) - len(left), len(pairs))
                yield outcome
        # Only the driver can tell a damaged image from one that a worker cannot see.
        rescued = 0
        for batch in self._here(left, framing, reader):
            rescued += len(batch)
            yield batch
        if rescued:
            warn(
                f"Ray's workers could not read {rescued:,} of the images, which were encoded here. "
                "Give every node the images at the same path."
            )

    def loaded(self, **parts: object) -> Self:
        """Take an `embedder` or a `runtime` that is at hand, instead of loading it again."""
        vars(self).update(parts)
        return self


def _encode_shard(
    encoding: Encoding, runtime: Encode, framing: Framing, shard: Mapping[bytes, Item]
) -> Embeddings:
    same = {}
    for digest, item in shard.items():
        with suppress(EverlearnError):  # this node may lack the file, or hold another by its name
            if item.digest().startswith(digest):
                same[digest] = item
    device = choose_device("cpu" if encoding.fast else "auto")
    if isinstance(runtime, ViewEmbedder):
        runtime.to(device)
    batches = (
        replace(encoding, device=device).loaded(runtime=runtime)._here(same, framing, Reader())
    )
    return {digest: row for batch in batches for digest, row in batch.items()}
