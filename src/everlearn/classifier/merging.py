"""Taking in what other models were taught."""

from collections.abc import Sequence
from dataclasses import replace
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np

from everlearn.classifier.closed_form import ClosedFormModel, closed_form
from everlearn.classifier.errors import CropUndecided
from everlearn.classifier.model import Model
from everlearn.classifier.reading import as_box, box_text
from everlearn.classifier.results import Notice
from everlearn.classifier.session import Transaction
from everlearn.core.errors import InputError
from everlearn.data.items import some
from everlearn.store import erasing, features, history
from everlearn.store.contents import NO_LESSON, Contents, add_images, read_images, read_lessons

# Models may differ in these and still hold embeddings that mean the same.
_FREE = ("method.views", "data.crop", "classifier.keep_names", "classifier.thumbnails")


class Other(NamedTuple):
    name: str
    """For messages."""
    db: Connection
    model: Model


def merge(transaction: Transaction, name: str, others: Sequence[Other], crop: Any) -> None:
    """`crop` is the one that the merged model reads. It is needed if the models' crops differ."""
    db, model = transaction.db, closed_form(transaction.model, "be merged exactly")
    for other in others:
        _require_alike(model, name, other, crop)
    edit = transaction.begin("merge", final=not model.is_editable)
    if crop is not None:
        edit.set_option("data.crop", as_box(crop))
    for other in others:
        theirs, contents = closed_form(other.model, "be merged exactly"), Contents.read(db)
        labels = theirs.contents.lessons_labels
        names = [*theirs.classes, *theirs.contents.names_of(labels)]
        ids = history.class_ids(db, contents.class_ids, names)
        if model.is_editable:
            rows = _new_labels(db, contents, other, ids)
            _copy_images(db, model, other.db, theirs, rows)
            edit.add(rows)
        elif theirs.classes:
            _add_sums(db, model, other.db, theirs, ids)
    if not model.is_editable:
        erasing.drop_empty_changes(db)
        text = "Fixed-size models list no images, so one that several saw counts for each."
        transaction.notices.append(Notice("repeats count", text))


def _require_alike(model: ClosedFormModel, name: str, other: Other, crop: Any) -> None:
    ours, theirs = model.spec, closed_form(other.model, "be merged exactly").spec
    if differences := ours.differences(theirs, _FREE):
        raise InputError(
            f"Only models with equal settings merge, but {name} has {differences[0]} "
            f"as {other.name} has."
        )
    if model.weights["sha256"] != other.model.weights["sha256"]:
        raise InputError(f"Cannot merge: {name} and {other.name} have different encoder weights.")
    if lacking := [view for view in ours.method.views if view not in theirs.method.views]:
        raise InputError(
            f"{other.name} lacks these views of {name}: {some(lacking)}. Teach its images to "
            f"{name}, or merge into the model with the fewest views by naming that one first."
        )
    if crop is None and ours.data.crop != theirs.data.crop and other.model.classes:
        raise CropUndecided(
            f"The crops differ: {name} reads {box_text(ours.data.crop)}, and {other.name} reads "
            f"{box_text(theirs.data.crop)}. A model has one crop, so choose it with --crop (in "
            "Python, crop=). Give the other camera's crop with each prediction of its pictures."
        )


def _new_labels(
    db: Connection, contents: Contents, other: Other, ids: dict[str, int]
) -> np.ndarray:
    """The other's labels with this model's numbers, without those that a common ancestor gave."""
    rows = other.model.contents.lessons_labels.copy()
    rows["class"] = [ids[name] for name in other.model.contents.names_of(rows)]
    ours = {lesson.id: lesson.number for lesson in read_lessons(db).values()}
    numbers, used = {NO_LESSON: NO_LESSON}, set(rows["lesson"].tolist())
    for number, id, time, note in read_lessons(other.db).values():
        if number in used:
            numbers[number] = ours.get(id) or history.add_lesson(db, id, time, note).number
    rows["lesson"] = [numbers[number] for number in rows["lesson"].tolist()]
    present = set(_origins(contents.under_one_id(contents.lessons_labels)))
    return rows[np.array([origin not in present for origin in _origins(rows)], bool)]


def _origins(labels: np.ndarray) -> list[tuple[int, ...]]:
    """Equal for one label in two copies of a model, even if one copy has renamed its class.

    Labels from files of formats 1 and 2 have no turn, so their classes tell them apart.
    """
    rows = labels[["image", "lesson", "turn", "class"]].tolist()
    return [row[:3] if row[2] else row for row in rows]


def _copy_images(
    db: Connection,
    model: ClosedFormModel,
    source: Connection,
    theirs: ClosedFormModel,
    rows: np.ndarray,
) -> None:
    """A model that keeps no names or thumbnails does not gain them by a merge."""
    options, images = model.spec.classifier, read_images(source, rows["image"]).values()
    add_images(db, (each if options.keep_names else each._replace(path=None) for each in images))
    columns = _shared_columns(model, theirs)
    for image, reading in set(rows[["image", "reading"]].tolist()):
        for kind, data in features.all_features(source, reading).items():
            if kind == features.EMBEDDING:
                embedding = np.frombuffer(data, theirs.embedder.dtype)[columns]
                data = embedding.astype(model.embedder.dtype).tobytes()
            if kind != features.THUMBNAIL or options.thumbnails:
                features.add_feature(db, image, reading, kind, data)


def _add_sums(
    db: Connection,
    model: ClosedFormModel,
    source: Connection,
    theirs: ClosedFormModel,
    ids: dict[str, int],
) -> None:
    fixed, names = theirs.fixed_sums(source), theirs.contents.names
    ours = model.fixed_sums(db)
    renumbered = replace(
        fixed,
        sums=fixed.sums.narrowed(list(model.embedder.encoding.views)),
        classes=np.array([ids[names[each]] for each in fixed.classes.tolist()], np.int64),
        labels=np.array([ids[names[each]] for each in fixed.labels.tolist()], np.int64),
        embeddings=fixed.embeddings[:, _shared_columns(model, theirs)],
    )
    try:
        ours.merged(renumbered).write(db)
    except ValueError as error:
        raise InputError(f"Cannot merge these fixed-size models: {error}.") from None
    history.add_tallies(db, {ids[name]: count for name, count in theirs.classes.items()})


def _shared_columns(model: ClosedFormModel, theirs: ClosedFormModel) -> np.ndarray:
    views, wanted = theirs.embedder.encoding.views, model.embedder.encoding.views
    return np.repeat([view in wanted for view in views], list(views.values()))
