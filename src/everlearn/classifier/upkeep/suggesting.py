"""The images of a pile that are most worth labelling next."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from everlearn.classifier.closed_form import editable
from everlearn.classifier.errors import NothingRead
from everlearn.classifier.fitting import ranks_of
from everlearn.classifier.inbox import file_into
from everlearn.classifier.model import Effort
from everlearn.classifier.reading import Reader
from everlearn.classifier.results import Suggestion
from everlearn.classifier.session import Session
from everlearn.core.errors import InputError
from everlearn.data.items import FileItem, Item
from everlearn.data.readers.files import DiskFile
from everlearn.heads import choosing
from everlearn.store.embedding_cache import EmbeddingCache
from everlearn.store.features import image_id

MOST_SUGGESTIONS = 500

# A round compares this many images of the pile, drawn anew each time, and of the taught ones.
_COMPARED, _COMPARED_FOR_EACH = 1500, 10
_DOUBTFUL = 0.5


def suggest(
    session: Session, items: Sequence[Item], count: int, reader: Reader, out: Path | None
) -> list[Suggestion]:
    if not 1 <= count <= MOST_SUGGESTIONS:
        raise InputError(f"Ask for 1 to {MOST_SUGGESTIONS} images, not {count}.")
    model, cache = editable(session.model, "suggest images"), EmbeddingCache.of_piles()
    embedder, framing = model.embedder, model.spec.framing
    taught = set(model.contents.taught["image"].tolist())
    readable = _by_digest(items, cache, reader)
    pile = {digest: item for digest, item in readable.items() if image_id(digest) not in taught}

    identity = embedder.identity(framing)
    encoded = cache.listed(identity)
    for batch in embedder.encode({d: pile[d] for d in pile if d not in encoded}, framing, reader):
        if not cache.add(identity, batch):
            break  # then only the images that this round compares are worth encoding
    pile = {digest: item for digest, item in pile.items() if item not in reader.skipped}
    if items and not pile and len(reader.skipped) >= len(readable):
        raise NothingRead

    digests, draws = sorted(pile), np.random.default_rng(len(taught))
    drawn = draws.permutation(len(digests))[: max(_COMPARED, _COMPARED_FOR_EACH * count)]
    sample = {digests[row]: pile[digests[row]] for row in drawn}
    found = embedder.to_store(sample, framing, Effort(Reader(), cache))
    if not found:
        return []
    candidates = [pile[digest] for digest in found]
    chosen = choose(session, np.stack(list(found.values())), count)
    if out is not None:
        for row, _, _ in chosen:
            file_into(out, candidates[row], white=framing.white)
    return [Suggestion(candidates[row].name, reason, guess) for row, reason, guess in chosen]


def choose(
    session: Session, embeddings: np.ndarray, count: int
) -> list[tuple[int, str, str | None]]:
    """Rows of `embeddings`, each with the reason for it and the model's guess."""
    with session.reading() as (db, current):
        model = editable(current, "suggest images")
        order = ranks_of(model.contents.taught["image"]).argsort()
        labelled = model.embeddings(db, order[:_COMPARED])
    widths, weights, names = model.embedder.encoding.views, model.view_weights, [*model.classes]
    if not names:
        rows = choosing.choose(
            embeddings, labelled, np.ones(len(embeddings)), widths, weights, count
        )
        return [(row, "typical", None) for row in rows]
    probabilities, familiarity = model.scorer(embeddings)
    closeness, strangeness = choosing.doubt_of(probabilities, familiarity)
    doubt = np.maximum(closeness, strangeness)
    reasons = np.where(strangeness > closeness, "unfamiliar", "close call")
    reasons[doubt < _DOUBTFUL] = "typical"
    rows = choosing.choose(embeddings, labelled, doubt, widths, weights, count)
    return [(row, str(reasons[row]), names[probabilities[row].argmax()]) for row in rows]


def _by_digest(items: Sequence[Item], cache: EmbeddingCache, reader: Reader) -> dict[bytes, Item]:
    """A file is read only if it has changed since an earlier round."""
    known, states = cache.digests_of_files(), {item: _state_of(item) for item in items}
    read = reader.digests([item for item in items if states[item] not in known])
    cache.add_files({states[item]: digest for digest, item in read if states[item]})
    digests = {item: digest for digest, item in read}
    pile: dict[bytes, Item] = {}
    for item in items:
        if digest := digests.get(item) or known.get(states[item]):
            pile.setdefault(digest, item)
    return pile


def _state_of(item: Item) -> str:
    """Empty for an image that is not a file of its own."""
    if isinstance(item, FileItem) and isinstance(item.file, DiskFile):
        with suppress(OSError):
            file = os.stat(item.file.path)  # noqa: PTH116
            return (
                f"{file.st_dev} {file.st_ino} {file.st_size} {file.st_mtime_ns} {file.st_ctime_ns}"
            )
    return ""
