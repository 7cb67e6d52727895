"""Encoding a lesson's images on a Ray cluster."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from everlearn.classifier.embedding import Embedder, Embeddings
from everlearn.classifier.reading import Framing, Reader
from everlearn.core.errors import EverlearnError
from everlearn.core.log import warn
from everlearn.core.progress import progress_bar
from everlearn.data.items import Item
from everlearn.encoders.encoding import Encoder
from everlearn.executors.base import Failure
from everlearn.executors.cluster import RayExecutor

_SMALLEST_SHARD, _LARGEST_SHARD = 64, 1024


def encode_on_ray(
    address: str, embedder: Embedder, items: Mapping[bytes, Item], framing: Framing, reader: Reader
) -> Iterator[Embeddings]:
    left, pairs = dict(items), list(items.items())
    work = partial(_encode_shard, embedder.encoder, embedder.dtype, framing)
    with (
        RayExecutor(address, gpu=not embedder.encoding.fast) as executor,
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
    for batch in embedder.encode(left, framing, reader):
        rescued += len(batch)
        yield batch
    if rescued:
        warn(
            f"Ray's workers could not read {rescued:,} of the images, which were encoded here. "
            "Give every node the images at the same path."
        )


def _encode_shard(
    encoder: Encoder, dtype: type[np.floating], framing: Framing, shard: Mapping[bytes, Item]
) -> Embeddings:
    same = {}
    for digest, item in shard.items():
        with suppress(EverlearnError):  # this node may lack the file, or hold another by its name
            if item.digest().startswith(digest):
                same[digest] = item
    digests, found = list(same), {}
    for rows, pixels in Reader().batches(list(same.values()), framing, "Encoding"):
        for row, embedding in zip(rows, encoder.embed(pixels).astype(dtype), strict=True):
            if np.isfinite(embedding).all():
                found[digests[row]] = embedding.tobytes()
    return found
