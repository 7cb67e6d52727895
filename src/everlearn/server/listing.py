"""The queue as Review shows it: with the present model's answers, and look-alikes together."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from everlearn.classifier.errors import CannotEdit
from everlearn.classifier.results import Prediction
from everlearn.core.errors import InputError
from everlearn.live.review import UNFAMILIAR_BELOW, Review, digests, embeddings_of, outcome
from everlearn.server.inbox import Inbox
from everlearn.store.review import Entry


@dataclass(frozen=True)
class Answered:
    entry: Entry
    prediction: Prediction | None

    @property
    def kind(self) -> str:
        return outcome(self.prediction) if self.prediction else "unknown"

    @property
    def is_unfamiliar(self) -> bool:
        """A defect is expected to be."""
        if self.prediction is None or self.kind == "defective":
            return False
        return self.prediction.familiarity < UNFAMILIAR_BELOW

    @property
    def label(self) -> str | None:
        """A rejected part is shown with its product, however strange it is."""
        if self.prediction is None:
            return None
        return self.prediction.top[0].label if self.kind == "defective" else self.prediction.label


def kind_of(group: list[Answered]) -> str:
    return Counter(each.kind for each in group).most_common(1)[0][0]


def suggestion_for(group: list[Answered]) -> str | None:
    """Several look-alikes that are all unlike their class are more likely a new one."""
    labels = Counter(None if len(group) > 2 and e.is_unfamiliar else e.label for e in group)
    ((label, images),) = labels.most_common(1)
    return label if 2 * images > len(group) else None


class Listing:
    def __init__(
        self, classifier: Any, review: Review, inbox: Inbox | None, read_only: bool
    ) -> None:
        self._classifier, self._review, self._inbox = classifier, review, inbox
        # A replica that keeps nothing does not show what other servers have kept.
        self._is_hidden = read_only and not review.capacity
        self._read_only = read_only
        self._lock = threading.Lock()
        self._answers: dict[tuple[str, bytes], Prediction] = {}

    def waiting(self) -> list[Entry]:
        """Newest first."""
        return self._shown(self._review.waiting())[::-1]

    def find(self, ids: Iterable[str]) -> list[Entry]:
        """Labelled and dismissed ones too, while they are held."""
        entries = {entry.id: entry for entry in self._shown(self._review.entries())}
        try:
            return [entries[id] for id in dict.fromkeys(ids)]
        except KeyError as error:
            raise HTTPException(404, f"The image {error} is no longer kept.") from None

    def content(self, entry: Entry) -> bytes:
        content = self._review.file.picture(entry.digest)
        if entry.source == "inbox":
            with suppress(OSError):
                content = Path(entry.name).read_bytes()
        if content is None or digests(content, None)[1] != entry.file_digest:
            raise HTTPException(404, f"The image {entry.id!r} is no longer kept.")
        return content

    def groups(self, by_look: bool) -> list[list[Answered]]:
        """Largest first, and those that the model has since learned last."""
        with self._lock:
            entries, comparable = self._encoded(self.waiting())
            answered = self._answered(entries, comparable)
        if by_look and comparable and answered:
            embeddings = embeddings_of([each.entry for each in answered])
            # A round of the inbox is chosen to be varied, so it is never all of one kind.
            join = all(each.entry.source != "inbox" for each in answered)
            found = self._classifier.group(embeddings, join=join)
            groups = [[answered[row] for row in rows] for rows in found]
        else:
            by_label = defaultdict(list)
            for each in answered:
                by_label[each.label].append(each)
            groups = list(by_label.values())
        return sorted(groups, key=lambda group: (kind_of(group) == "known", -len(group)))

    def _shown(self, entries: list[Entry]) -> list[Entry]:
        if self._is_hidden:
            return []
        inbox = self._inbox
        return [e for e in entries if e.source != "inbox" or (inbox and inbox.holds(e))]

    def _encoded(self, entries: list[Entry]) -> tuple[list[Entry], bool]:
        """With the present model's embeddings, and whether it gives any."""
        if self._review.classifier is None:
            return entries, False
        encoding, encoded = self._classifier.encoding_id, []
        for entry in entries:
            if entry.encoding == encoding:
                encoded.append(entry)
                continue
            try:
                (row,) = self._classifier.embed([self.content(entry)], crop=entry.crop)
            except CannotEdit:
                return entries, False
            except (InputError, HTTPException):  # it has gone, or the crop does not fit it
                continue
            embedding = row.astype(np.float16).tobytes()
            if not self._read_only:
                self._review.file.set_embedding(entry.digest, encoding, embedding)
            encoded.append(replace(entry, encoding=encoding, embedding=embedding))
        return encoded, True

    def _answered(self, entries: list[Entry], comparable: bool) -> list[Answered]:
        classifier = self._classifier
        if not classifier.classes or not entries:
            return [Answered(entry, None) for entry in entries]
        if comparable and not classifier.info().get("inspect"):
            return list(
                map(Answered, entries, classifier.predict_embeddings(embeddings_of(entries)))
            )

        # These answers need the pictures, so they are held until the model changes.
        earlier, answers, revision = self._answers, {}, classifier.revision
        for entry in entries:
            key = revision, entry.digest
            with suppress(InputError, HTTPException):
                if key in earlier:
                    answers[key] = earlier[key]
                else:
                    pictures = [self.content(entry)]
                    (answers[key],) = classifier.predict(pictures, strict=True, crop=entry.crop)
        self._answers = answers
        readable = [entry for entry in entries if (revision, entry.digest) in answers]
        return [Answered(entry, answers[revision, entry.digest]) for entry in readable]
