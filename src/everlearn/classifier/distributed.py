"""Encoding on a Ray cluster. Embeddings come back by digest, so their order changes nothing."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import torch

from everlearn.classifier.encoding import Embeddings, encode
from everlearn.classifier.model import Model
from everlearn.classifier.reading import Skipped, warn
from everlearn.classifier.solved import SolvedModel
from everlearn.core.device import choose_device
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.progress import progress_bar
from everlearn.data.sources import Item
from everlearn.executors.base import Failure
from everlearn.executors.cluster import RayExecutor
from everlearn.nn.encoders.embedder import Embedder

_SMALLEST_SHARD, _LARGEST_SHARD = 64, 1024


@contextmanager
def encoding_on_ray(model: Model, address: str | None) -> Iterator[None]:
    """Inside the block, the cluster encodes what `model` learns. None leaves it local."""
    if address is None:
        yield
        return
    if not isinstance(model, SolvedModel):
        raise InputError(
            f"{model.recipe.kind.name} learns its images in order, so it cannot use --ray. "
            "Leave that out, or use the method slda or ridge."
        )
    with RayExecutor(address, gpu=True) as executor:
        model.encode = partial(_encode_in_shards, executor)
        try:
            yield
        finally:
            model.encode = encode


def _encode_in_shards(
    executor: RayExecutor, items: Mapping[bytes, Item], embedder: Embedder, skipped: Skipped
) -> Iterator[Embeddings]:
    left, pairs = dict(items), list(items.items())
    # Several shards a worker, so that a slow node does not hold the others up.
    size = min(max(math.ceil(len(pairs) / (4 * executor.slots)), _SMALLEST_SHARD), _LARGEST_SHARD)
    shards = [dict(pairs[start : start + size]) for start in range(0, len(pairs), size)]
    work = partial(_encode_shard, copy.deepcopy(embedder).cpu())
    with progress_bar("Encoding on Ray", len(pairs)) as update:
        for number, outcome in executor.map(work, shards):
            if isinstance(outcome, Failure):
                raise EverlearnError(f"A shard could not be encoded on Ray. {outcome.message}")
            update(advance=len(shards[number]))
            for digest in outcome:
                del left[digest]
            yield {digest: torch.tensor(row) for digest, row in outcome.items()}
    # Only the driver can tell a damaged image from one that a worker cannot see.
    rescued = 0
    for batch in encode(left, embedder, skipped):
        rescued += len(batch)
        yield batch
    if rescued:
        warn(
            f"Ray's workers could not read {rescued:,} of the images, which were encoded here. "
            "Give every node the images at the same path."
        )


def _encode_shard(embedder: Embedder, shard: Mapping[bytes, Item]) -> dict[bytes, np.ndarray]:
    same = {}
    for digest, item in shard.items():
        with suppress(EverlearnError):  # this node may lack the file, or hold another by its name
            if item.digest().startswith(digest):
                same[digest] = item
    batches = encode(same, embedder.to(choose_device("auto")), Skipped())
    return {digest: row.numpy() for batch in batches for digest, row in batch.items()}
