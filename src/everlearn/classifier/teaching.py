"""One lesson: read the images outside any transaction, then write them in one."""

import io
import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np

from everlearn.classifier import notices
from everlearn.classifier.errors import NothingRead
from everlearn.classifier.model import Effort, Features, Model
from everlearn.classifier.reading import Framing, Reader
from everlearn.classifier.results import Learned, Notice
from everlearn.classifier.session import Session, Transaction
from everlearn.classifier.upkeep.audit import suspects_in_lesson
from everlearn.core.log import warn
from everlearn.data.items import Item, choose_white, some
from everlearn.store import erasing, features, history
from everlearn.store.contents import LABEL, NO_LESSON, ImageRecord, add_images
from everlearn.store.features import EMBEDDING, THUMBNAIL, image_id, reading_id

THUMBNAIL_PIXELS = 96


class Offer(NamedTuple):
    """An image under a label."""

    image: ImageRecord
    reading: int
    item: Item

    @property
    def key(self) -> tuple[int, str]:
        return self.image.id, self.item.label


@dataclass(frozen=True)
class Prepared:
    """Images that were read for `model`, which may have been replaced since."""

    model: Model
    framing: Framing
    offers: list[Offer]
    """The readable ones, with repeats."""
    features: dict[bytes, Features]
    """By digest, of the images that the model lacked."""
    thumbnails: dict[bytes, bytes]

    @cached_property
    def distinct(self) -> list[Offer]:
        """The first offer of each image under each label."""
        firsts: dict[tuple[int, str], Offer] = {}
        for offer in self.offers:
            firsts.setdefault(offer.key, offer)
        return list(firsts.values())

    def suits(self, db: Connection, model: Model) -> bool:
        """Another writer may have changed the crop, or erased an image that was not read again."""
        then = self.model
        if (model.encoding_id, model.spec.classifier) != (then.encoding_id, then.spec.classifier):
            return False
        if self.framing.white != model.spec.framing.white and model.classes:
            return False
        return all(each.image.digest in self.features for each in lacking(db, model, self.offers))

    def write_images(self, db: Connection) -> None:
        # A taught image keeps its path, or undoing this lesson could leave it with a wrong one.
        taught = {image for image, _ in _taught_keys(self.model, self.distinct)}
        images = (offer.image for offer in self.distinct)
        add_images(db, (each._replace(path=None) if each.id in taught else each for each in images))
        keeps_features = self.model.spec.is_closed_form
        for image, reading, _ in self.distinct:
            found = self.features.get(image.digest, {}) if keeps_features else {}
            for kind, values in found.items():
                features.add_feature(db, image.id, reading, kind, values.tobytes())
            if thumbnail := self.thumbnails.get(image.digest):
                features.add_feature(db, image.id, reading, THUMBNAIL, thumbnail)


def teach(
    session: Session, items: Sequence[Item], effort: Effort, note: str | None, crop: Any
) -> Learned:
    while True:
        prepared = prepare(session, items, effort, crop)
        with session.changing() as transaction:
            if prepared.suits(transaction.db, transaction.model):
                learned = _write_lesson(transaction, prepared, note)
        if transaction.change is not None:
            break
    with session.reading() as (db, model):
        suspects = suspects_in_lesson(db, model, learned.lesson) if learned.added else []
    if suspects:
        shown = [f"{e.path or e.id} ({e.label}, looks like {e.suggested})" for e in suspects]
        text = (
            f"{len(suspects):,} of the new images may be mislabelled: {some(shown, 3)}. "
            "See audit, then relabel or undo."
        )
        warn(text)
        transaction.notices.append(Notice("suspects", text, [each.id for each in suspects]))
    skipped = effort.reader.reasons
    return replace(learned, skipped=skipped, suspects=suspects, notices=transaction.notices)


def prepare(
    session: Session,
    items: Sequence[Item],
    effort: Effort,
    crop: Any = None,
    framing: Framing | None = None,
) -> Prepared:
    """`crop` makes each image a region of its file. `framing` stands in for the model's own."""
    with session.reading() as (_, model):
        whole = framing or model.spec.framing
    if not model.classes and whole.white is None:  # all of a model's images need one scale
        whole = replace(whole, white=choose_white(items))
    framing, reader = whole.within(crop), effort.reader
    offers = []
    for file, item in reader.digests(items):
        digest = whole.digest(file, crop)
        path = item.name if model.spec.classifier.keep_names else None
        image = ImageRecord(image_id(digest), digest, file, path)
        offers.append(Offer(image, reading_id(image.id, framing.key), item))
    with session.store.reading() as db:
        new = {offer.image.digest: offer.item for offer in lacking(db, model, offers)}
    found = model.prepare(new, framing, effort)

    unreadable = new.keys() - found.keys()
    # Of several files with the same bytes, such as empty ones, only one has been tried.
    untried = [each.item for each in offers if each.image.digest in unreadable]
    list(reader.each([e for e in untried if e not in reader.skipped], framing.pixels, "Decoding"))
    offers = [each for each in offers if each.image.digest not in unreadable]
    if not offers:
        raise NothingRead("None of the images could be read, so nothing was learned.")
    options = model.spec.classifier
    wanted = {key: new[key] for key in found} if options.thumbnails else {}
    thumbnails = {} if options.fixed_size else _thumbnails(wanted, framing)
    return Prepared(model, framing, offers, found, thumbnails)


def lacking(db: Connection, model: Model, offers: list[Offer]) -> list[Offer]:
    """The images that must be read. A trained model reads one again for another label."""
    if model.is_editable:
        stored = features.readings_with(db, EMBEDDING, (each.reading for each in offers))
        return [each for each in offers if each.reading not in stored]
    taught = _taught_keys(model, offers)
    return [each for each in offers if each.key not in taught]


def _write_lesson(transaction: Transaction, prepared: Prepared, note: str | None) -> Learned:
    db, model = transaction.db, transaction.model
    offers = prepared.distinct
    taught = _taught_keys(model, offers)
    new = [each for each in offers if each.key not in taught]
    ids = history.class_ids(db, model.contents.class_ids, (each.item.label for each in offers))

    edit = transaction.begin("learn", final=not model.is_editable)
    if (white := prepared.framing.white) != model.spec.framing.white:
        edit.set_option(history.WHITE_LEVEL, white)
        text = f"This model takes {white:g} as white in high-bit images (data.white_level)."
        transaction.notices.append(Notice("white level", text))
    if new and not model.is_editable:
        images = np.array([each.image.id for each in new])
        classes = np.array([ids[each.item.label] for each in new])
        model.absorb(db, images, classes, [prepared.features[each.image.digest] for each in new])
    if model.spec.classifier.fixed_size:
        lesson = None
        history.add_tallies(db, Counter(ids[each.item.label] for each in new))
        erasing.drop_empty_changes(db)
        if note:
            text = "A fixed-size model keeps no history, so the note is not stored."
            transaction.notices.append(Notice("note not stored", text))
    else:
        lesson = history.add_lesson(db, uuid.uuid4().hex, edit.time, note).number
        # A trained model cannot unlearn a label, so none overrules another there.
        turn = history.next_turn(model.contents.labels) if model.is_editable else 0
        prepared.write_images(db)
        edit.add(label_rows(offers, ids, lesson, turn))

    labels: dict[int, list[Offer]] = defaultdict(list)
    for each in offers:
        labels[each.image.id].append(each)
    conflicts = notices.several_labels(
        (same[0].item.name, [each.item.label for each in same]) for same in labels.values()
    )
    transaction.notices += conflicts
    known = {image for image, _ in taught} if model.is_editable else set()
    return Learned(
        added=len(new),
        repeated=len(prepared.offers) - len(new),
        new_classes=[name for name in ids if name not in model.classes],
        conflicts=[notice.text for notice in conflicts],
        skipped=[],
        lesson=lesson,
        relabelled=sum(each.image.id in known for each in new),
    )


def label_rows(
    offers: list[Offer], ids: Mapping[str, int], lesson: int = NO_LESSON, turn: int = 0
) -> np.ndarray:
    rows = [
        (0, each.image.id, each.reading, ids[each.item.label], lesson, turn, 0) for each in offers
    ]
    return np.array(rows, LABEL)


def _taught_keys(model: Model, offers: list[Offer]) -> set[tuple[int, str]]:
    taught = model.contents.taught
    rows = taught[np.isin(taught["image"], [each.image.id for each in offers])]
    return set(zip(rows["image"].tolist(), model.contents.names_of(rows), strict=True))


def _thumbnails(items: Mapping[bytes, Item], framing: Framing) -> dict[bytes, bytes]:
    def jpeg_of(item: Item) -> bytes:
        image, jpeg = framing.region(item, THUMBNAIL_PIXELS).copy(), io.BytesIO()
        image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
        image.info = {}  # or the original's comment would be copied
        image.save(jpeg, "JPEG", quality=75)
        return jpeg.getvalue()

    digests = list(items)
    return {digests[row]: jpeg for row, jpeg in Reader().each([*items.values()], jpeg_of, "Saving")}
