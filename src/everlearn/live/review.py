"""Which images deserve a label, and which of them to keep when there is no room for all."""

import hashlib
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from everlearn.classifier.api import Classifier
from everlearn.classifier.reading import DIGEST_BYTES, Box, Framing, box_text
from everlearn.classifier.results import Prediction
from everlearn.core.errors import EverlearnError
from everlearn.core.log import warn
from everlearn.data.items import file_item
from everlearn.data.readers.files import MemoryFile
from everlearn.store.review import Entry, ReviewFile

CAPACITY = 100
BYTES = 2**30
UNSURE_BELOW = 0.7
UNFAMILIAR_BELOW = 0.15
PIXELS = "pixels"
"""The encoding of an entry whose model gives no embeddings."""

# A cosine. Shifted or noisy copies of a photo mostly lie above it, and other photos below 0.95.
_NEAR = 0.98
_DAY = 24 * 3600
_HELD_FOR_UNDO = 30 * _DAY
_WORTH = {"known": 0, "unfamiliar": 1, "unsure": 2, "unknown": 2, "defective": 2}


def outcome(prediction: Prediction) -> str:
    if getattr(prediction, "defective", False):
        return "defective"
    if prediction.label is None:
        return "unknown"
    if prediction.confidence < UNSURE_BELOW:
        return "unsure"
    return "unfamiliar" if prediction.familiarity < UNFAMILIAR_BELOW else "known"


def digests(content: bytes, crop: Box | None) -> tuple[bytes, bytes]:
    """Of the region, and of its file."""
    whole = hashlib.sha256(content).digest()[:DIGEST_BYTES]
    if crop is None:
        return whole, whole
    return hashlib.sha256(whole + box_text(crop).encode()).digest()[:DIGEST_BYTES], whole


def embeddings_of(entries: Sequence[Entry]) -> np.ndarray:
    return np.array([np.frombuffer(each.embedding, np.float16) for each in entries], np.float32)


def picture(
    content: bytes, side: int, crop: Box | None = None, white: float | None = None
) -> Image.Image:
    """The upright region, at most `side` pixels long."""
    image = Framing(side, crop, white).region(file_item(MemoryFile("The image", content)), side)
    image.thumbnail((side, side))
    return image


class Review:
    """A model's queue. Threads may share it. `classifier` is None for an exported model."""

    def __init__(
        self, classifier: Classifier | None, model_path: Path, capacity: int = CAPACITY
    ) -> None:
        self.classifier, self.capacity = classifier, capacity
        self.file = ReviewFile(model_path)
        self.problem: str | None = None
        self._lock = threading.Lock()
        self._entries: tuple[str | None, list[Entry]] = None, []
        self._switched_on = True

    @property
    def keeping(self) -> bool:
        """Off stays off when the file is lost, or a link now leads to another model."""
        stored = self.file.settings().get("keeping")
        if stored is not None:
            self._switched_on = bool(stored)
        elif not self._switched_on and self.capacity:
            self.file.set_keeping(False)
        return self._switched_on and self.capacity > 0

    def switch(self, keeping: bool) -> None:
        self.file.set_keeping(keeping)
        self._switched_on = keeping

    def entries(self) -> list[Entry]:
        """Oldest first."""
        revision = self.file.settings().get("revision")
        known_at, entries = self._entries
        if revision != known_at:
            entries = self.file.entries()
            self._entries = revision, entries
        return entries

    def waiting(self) -> list[Entry]:
        """Neither dismissed nor taught. Asking the model is what makes an undo return an image."""
        entries = [entry for entry in self.entries() if entry.dismissed is None]
        return self.untaught(entries)

    def untaught(self, entries: list[Entry]) -> list[Entry]:
        if self.classifier is None or not entries:
            return entries
        keys = [self.classifier.digest(entry.file_digest, entry.crop) for entry in entries]
        taught = self.classifier.knows(keys)
        return [entry for entry, key in zip(entries, keys, strict=True) if key not in taught]

    def expire(self) -> None:
        """Drop the labelled and dismissed images whose time for an undo is over."""
        waiting, now = set(self.waiting()), time.time()
        held = [each for each in self.entries() if each not in waiting and each.source != "inbox"]
        self.file.drop([entry.digest for entry in held if _is_too_old(entry, now)])

    def offer(
        self,
        content: bytes | Callable[[], bytes],
        prediction: Prediction,
        embedding: np.ndarray | None,
        *,
        name: str,
        source: str = "camera",
        crop: Box | None = None,
    ) -> bool:
        """Keep an image file if it deserves a label and adds something. It never fails an answer.

        `content` may be a function, which is called only if the file is needed.
        """
        if not self.capacity or outcome(prediction) == "known":
            return False
        try:
            with self._lock:
                kept = self.keeping and self._keep(
                    content, prediction, embedding, name, source, crop
                )
        except (EverlearnError, OSError) as error:
            if self.problem != str(error):
                warn(f"Images are not kept for review. {error}")
            self.problem = str(error)
            return False
        if kept:
            self.problem = None
        return kept

    def _keep(
        self,
        content: bytes | Callable[[], bytes],
        prediction: Prediction,
        embedding: np.ndarray | None,
        name: str,
        source: str,
        crop: Box | None,
    ) -> bool:
        if embedding is not None and self.classifier is not None:
            encoding = self.classifier.encoding_id
        else:
            content = content() if callable(content) else content
            cells = np.asarray(picture(content, 64, crop).resize((16, 16)))
            embedding, encoding = cells.ravel() / 255 - 0.5, PIXELS

        now, answer = time.time(), _checksum(prediction)
        waiting = [entry for entry in self.waiting() if entry.source != "inbox"]
        dismissed = [each for each in self.entries() if (each.dismissed or 0) > now - _DAY]
        if _has_twin(embedding, waiting, encoding, answer):
            return False
        resembles_dismissed = _has_twin(embedding, dismissed, encoding, answer)
        if resembles_dismissed and source == "camera":
            return False

        content = content() if callable(content) else content
        digest, file_digest = digests(content, crop)
        if resembles_dismissed and all(entry.digest != digest for entry in dismissed):
            return False  # only the very same file, sent again, undoes a dismissal
        if any(entry.digest == digest for entry in waiting):
            return False
        vector = embedding.astype(np.float16).tobytes()
        new = Entry(
            digest, file_digest, now, source, name, crop, len(content), answer, encoding, vector
        )
        if not self.untaught([new]):
            return False
        leaving = self._making_room(waiting, new)
        return digest not in leaving and self.file.add(new, content, leaving)

    def _making_room(self, waiting: list[Entry], new: Entry) -> list[bytes]:
        """What must go, which may be the new image."""
        leaving = []
        # Another process may have been given more room, which is not this one's to take away.
        places = max(self.capacity, len(waiting))
        staying = [*waiting, new]
        while len(staying) > places or sum(entry.size for entry in staying) > BYTES:
            leaving.append(self._least_useful(staying, new.encoding))
            staying.remove(leaving[-1])

        # Labelled and dismissed images are held for an undo, in the room that is left.
        room, listed = BYTES - sum(entry.size for entry in staying), set(waiting)
        held = [each for each in self.entries() if each not in listed and each.source != "inbox"]
        for position, entry in enumerate(reversed(held)):
            room -= entry.size
            too_old = _is_too_old(entry, new.time)
            if entry.digest != new.digest and (room < 0 or position >= 2 * places or too_old):
                leaving.append(entry)
        return [entry.digest for entry in leaving]

    def _least_useful(self, entries: list[Entry], encoding: str) -> Entry:
        """Of those that the present model needs least, the one most like another image."""
        comparable = [entry for entry in entries if entry.encoding == encoding]
        if len(comparable) < 2:
            return entries[0]
        embeddings = embeddings_of(comparable)
        units = _unit(embeddings)
        similarities = units @ units.T
        np.fill_diagonal(similarities, -1)
        likeness = similarities.max(axis=1).round(4)
        worth, familiarity = np.zeros((2, len(comparable)))
        if encoding != PIXELS and self.classifier is not None and self.classifier.classes:
            for row, found in enumerate(self.classifier.predict_embeddings(embeddings, top=1)):
                # Embeddings alone do not show a defect.
                is_defect = comparable[row].answer < 0
                worth[row] = _WORTH["defective" if is_defect else outcome(found)]
                familiarity[row] = found.familiarity
        return comparable[np.lexsort((-familiarity, -likeness, worth))[0]]


def _is_too_old(entry: Entry, now: float) -> bool:
    return (entry.dismissed or entry.time) < now - _HELD_FOR_UNDO


def _checksum(prediction: Prediction) -> int:
    """Negative for a defect. Two parts with defects in other places are not duplicates."""
    spots = getattr(prediction, "spots", [])[:1]
    places = [[round(edge, 1) for edge in spot.box] for spot in spots]
    said = ascii([prediction.label, places])
    checksum = zlib.crc32(said.encode()) + 1
    return -checksum if outcome(prediction) == "defective" else checksum


def _has_twin(embedding: np.ndarray, entries: list[Entry], encoding: str, answer: int) -> bool:
    """Behind a fixed camera all frames are near, so a twin must also have had the same answer."""
    alike = [each for each in entries if (each.encoding, each.answer) == (encoding, answer)]
    return bool(alike) and bool((_unit(embeddings_of(alike)) @ _unit(embedding)).max() >= _NEAR)


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
