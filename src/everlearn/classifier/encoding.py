"""Images to embeddings, and the journal that spares an interrupted `learn` from redoing them."""

import hashlib
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from everlearn.classifier.reading import DIGEST_BYTES, Skipped, pixel_batches, warn
from everlearn.core.errors import EverlearnError
from everlearn.core.folders import cache_folder
from everlearn.data.sources import Item
from everlearn.nn.encoders.embedder import Embedder

_MAGIC = b"everlearn embeddings 1\n"
_KEPT_SECONDS = 7 * 24 * 3600

Embeddings = dict[bytes, Tensor]


def encode(
    items: Mapping[bytes, Item], embedder: Embedder, skipped: Skipped
) -> Iterator[Embeddings]:
    """The embeddings of items, by digest, a batch at a time. It depends on nothing else."""
    keys = list(items)
    for rows, images in pixel_batches(list(items.values()), embedder.size, skipped, "Encoding"):
        embeddings = embedder(images.to(embedder.mean.device)).cpu()
        if not embeddings.isfinite().all():
            raise EverlearnError(f"The encoder {embedder.name!r} gave values that are not finite.")
        yield {keys[row]: embedding for row, embedding in zip(rows, embeddings, strict=True)}


class Journal:
    """Embeddings that are computed but not yet in a saved model. Without a path, in memory only.

    The file is a header that names the encoder, then records of digest, embedding and CRC-32.
    It is only appended to, so a killed writer can damage only the last record.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.embeddings: Embeddings = {}

    @classmethod
    def of_model(cls, model: Path) -> Self:
        """The journal of a model file. Use it only while holding that file's lock."""
        folder = cache_folder() / "embeddings"
        with suppress(OSError):
            for old in folder.glob("*.journal"):
                if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    old.unlink()
        return cls(folder / f"{hashlib.sha256(bytes(model.resolve())).hexdigest()[:32]}.journal")

    def open(self, identity: str, width: int) -> None:
        """Take up the records that the encoder `identity` left, and drop any others."""
        if self.path is None:
            return
        header = _MAGIC + hashlib.sha256(identity.encode()).digest()
        length = DIGEST_BYTES + 4 * width + 4
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
            with self.path.open("rb+") as file:
                if file.read(len(header)) != header:
                    file.seek(0)
                    file.write(header)
                    file.truncate()
                end = file.tell()
                while len(record := file.read(length)) == length and record == _sealed(record[:-4]):
                    values = np.frombuffer(record[DIGEST_BYTES:-4], "<f4").astype(np.float32)
                    self.embeddings[record[:DIGEST_BYTES]] = torch.from_numpy(values)
                    end += length
                file.truncate(end)
        except OSError as error:
            self._carry_on_without_file(error)

    def extend(self, batches: Iterable[Embeddings]) -> None:
        for batch in batches:
            self.embeddings |= batch
            if self.path is None:
                continue
            records = (key + row.numpy().astype("<f4").tobytes() for key, row in batch.items())
            try:
                with self.path.open("ab") as file:
                    file.write(b"".join(map(_sealed, records)))
            except OSError as error:
                self._carry_on_without_file(error)

    def discard(self) -> None:
        self.embeddings = {}
        if self.path is not None:
            with suppress(OSError):
                self.path.unlink()

    def _carry_on_without_file(self, error: OSError) -> None:
        warn(f"Cannot write {self.path} ({error.strerror}). An interruption would lose this work.")
        if self.path is not None:
            with suppress(OSError):
                self.path.unlink()
        self.path = None


def _sealed(record: bytes) -> bytes:
    return record + zlib.crc32(record).to_bytes(4, "little")
