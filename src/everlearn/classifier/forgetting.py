"""Erasing images for good: from the model, and from every other place that everlearn keeps them."""

from sqlite3 import Connection
from typing import Any

import numpy as np

from everlearn.classifier.editing import Choice
from everlearn.classifier.model import Model
from everlearn.classifier.session import Session
from everlearn.core.log import warn
from everlearn.data.items import some
from everlearn.store import erasing, review
from everlearn.store.contents import read_images, read_labels
from everlearn.store.embedding_cache import EmbeddingCache


def preview(session: Session, classes: Any, images: Any, label: Any, removed: bool) -> int:
    with session.reading() as (db, model):
        labels, untaught = _to_erase(db, model, _queue(session), classes, images, label, removed)
    taught = model.contents.taught
    staying = set(model.contents.names_of(taught[~np.isin(taught["id"], labels["id"])]))
    if emptied := [name for name in model.classes if name not in staying]:
        warn(f"These classes would have no images left: {some(emptied, 20)}.")
    return _count(model, labels) + len(untaught)


def forget(session: Session, classes: Any, images: Any, label: Any, removed: bool) -> int:
    with session.changing() as transaction:
        db, model = transaction.db, transaction.model
        labels, untaught = _to_erase(db, model, _queue(session), classes, images, label, removed)
        before = read_images(db, labels["image"])
        if len(labels):
            transaction.begin("forget", final=True)
            erasing.erase(db, labels["id"].tolist())
        gone = [before[each] for each in before.keys() - read_images(db, labels["image"]).keys()]
        # First, so that a forget that is killed halfway can be given again.
        digests = {digest for image in gone for digest in (image.digest, image.file)} | untaught
        EmbeddingCache.of_piles().erase(digests)
        if path := session.path or session.origin:
            EmbeddingCache.of_lessons(path).discard()
            review.forget(path, digests)
    return _count(model, labels) + len(untaught)


def _queue(session: Session) -> list[review.Entry]:
    path = session.path or session.origin
    return review.ReviewFile(path).entries() if path else []


def _to_erase(
    db: Connection,
    model: Model,
    queue: list[review.Entry],
    classes: Any,
    images: Any,
    label: Any,
    removed: bool,
) -> tuple[np.ndarray, set[bytes]]:
    """Labels, whether or not they are in force, and the files that only Review has."""
    model.require_editable("forget exactly")
    labels = read_labels(db, "TRUE")
    goes = ~np.isin(labels["id"], model.contents.labels["id"]) & removed
    untaught: set[bytes] = set()
    if removed:  # but not a picture of which another region still waits
        untaught = {entry.file_digest for entry in queue}
        untaught -= {entry.file_digest for entry in queue if not entry.dismissed}
    if not removed or classes is not None or images is not None:
        kept = {entry.file_digest for entry in queue if label is None}
        choice = Choice(db, model, classes, images, label, removed_too=True, kept=kept)
        untaught |= choice.kept
        goes |= np.isin(labels["id"], choice.among(labels)["id"])
    is_removed = ~np.isin(labels["image"], model.contents.labels["image"])
    # An image that is in no class now must not be restorable under some earlier label.
    goes |= is_removed & np.isin(labels["image"], labels["image"][goes])
    if untaught:
        untaught -= {image.file for image in read_images(db, labels["image"][goes]).values()}
    return labels[goes], untaught


def _count(model: Model, labels: np.ndarray) -> int:
    """The taught images that go, and the removed ones."""
    taught = model.contents.taught
    removed = np.setdiff1d(labels["image"][labels["held_out"] == 0], taught["image"])
    return int(np.isin(taught["id"], labels["id"]).sum()) + len(removed)
