"""The one way from images to embeddings: in this process, or on a Ray cluster."""

import hashlib
import json
import threading
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from sqlite3 import Connection
from weakref import WeakValueDictionary

import numpy as np

from everlearn.classifier.model import Effort
from everlearn.classifier.reading import Framing, Reader
from everlearn.core.errors import EverlearnError
from everlearn.data.items import Item
from everlearn.encoders.encoding import Encoder, Encoding
from everlearn.encoders.factory import load_encoder, load_patch_encoder
from everlearn.encoders.patches import PatchEncoder
from everlearn.store.features import EMBEDDING, read_rows

Embeddings = dict[bytes, bytes]
"""By digest, in the precision that they are stored in."""

_WORTH_CACHING = 32
_in_use: WeakValueDictionary[tuple[str, str | None, str], "Embedder"] = WeakValueDictionary()


class Embedder:
    """An encoder that is loaded when the first image needs it."""

    def __init__(self, encoding: Encoding, weights_file: str | None, device: str) -> None:
        self.encoding, self._weights_file, self._device = encoding, weights_file, device
        self._encoder: Encoder | None = None
        self._patch_encoders: dict[int, PatchEncoder] = {}
        self._loading = threading.Lock()

    @classmethod
    def shared(cls, encoding: Encoding, weights_file: str | None, device: str) -> "Embedder":
        """Each change makes a new model, which must not load the encoder again."""
        key = json.dumps(asdict(encoding)), weights_file, device
        return _in_use.setdefault(key, cls(encoding, weights_file, device))

    @property
    def encoder(self) -> Encoder:
        with self._loading:
            if self._encoder is None:
                self._encoder = load_encoder(self.encoding, self._weights_file, self._device)
            return self._encoder

    def patch_encoder(self, size: int) -> PatchEncoder:
        with self._loading:
            if size not in self._patch_encoders:
                loaded = load_patch_encoder(self.encoding, self._weights_file, size)
                self._patch_encoders[size] = loaded
            return self._patch_encoders[size]

    @property
    def dtype(self) -> type[np.floating]:
        """Several views are stored in half precision, to stay under 8 kB an image."""
        return np.float32 if list(self.encoding.views) == ["summary"] else np.float16

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        embeddings = self.encoder.embed(pixels)
        if not np.isfinite(embeddings).all():
            name = self.encoding.name
            raise EverlearnError(f"The encoder {name!r} gave values that are not finite.")
        return embeddings

    def stored(self, db: Connection, readings: np.ndarray) -> np.ndarray:
        return read_rows(db, EMBEDDING, readings, self.encoding.width, self.dtype)

    def of_items(
        self, items: list[Item], framing: Framing, reader: Reader
    ) -> tuple[list[Item], np.ndarray]:
        """The readable items, and a float32 row for each."""
        readable, rows = [], [np.zeros((0, self.encoding.width), np.float32)]
        for positions, pixels in reader.batches(items, framing, "Encoding"):
            readable += [items[each] for each in positions]
            rows.append(self(pixels))
        return readable, np.concatenate(rows)

    def to_store(
        self, items: Mapping[bytes, Item], framing: Framing, effort: Effort
    ) -> dict[bytes, np.ndarray]:
        """The embeddings of the readable items. Only what the cache lacks is encoded."""
        identity, cache = self.identity(framing), effort.cache
        found = cache.read(identity, items) if cache else {}
        missing = {digest: item for digest, item in items.items() if digest not in found}
        if missing and effort.ray:
            from everlearn.classifier.cluster import encode_on_ray

            batches = encode_on_ray(effort.ray, self, missing, framing, effort.reader)
        else:
            batches = self.encode(missing, framing, effort.reader)
        for batch in batches:
            found |= batch
            if cache and len(items) > _WORTH_CACHING:
                cache.add(identity, batch)
        return {key: np.frombuffer(found[key], self.dtype) for key in items if key in found}

    def identity(self, framing: Framing) -> str:
        """All that decides an embedding, for a cache."""
        return hashlib.sha256(repr((self.encoding, framing.key)).encode()).hexdigest()[:32]

    def encode(
        self, items: Mapping[bytes, Item], framing: Framing, reader: Reader
    ) -> Iterator[Embeddings]:
        digests = list(items)
        for rows, pixels in reader.batches(list(items.values()), framing, "Encoding"):
            embeddings = self(pixels).astype(self.dtype)
            yield {digests[row]: each.tobytes() for row, each in zip(rows, embeddings, strict=True)}
