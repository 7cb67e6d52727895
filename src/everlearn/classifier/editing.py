"""Exact changes to what a model was taught. Each returns a new model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from everlearn.classifier.index import BEFORE_LESSONS, Index
from everlearn.classifier.lookup import taught_digests
from everlearn.classifier.models.base import Model
from everlearn.classifier.reading import Box
from everlearn.classifier.results import Lesson
from everlearn.classifier.teaching import several_labels, warn_of_lookalikes
from everlearn.core.errors import InputError, unknown_name
from everlearn.core.log import warn
from everlearn.data.items import some
from everlearn.data.readers.in_memory import label_text

# Models may differ in these and still hold embeddings that mean the same.
_FREE_IN_A_MERGE = ("method.views", "data.crop", "classifier.keep_names", "classifier.thumbnails")


def known_class(model: Model, label: Any) -> str:
    model.require_classes()
    if (name := label_text(label)) not in model.index.classes:
        raise unknown_name("class", name, model.index.classes)
    return name


def choose(model: Model, classes: Any, images: Any, label: Any) -> list[bool]:
    """Which rows are in one of `classes`, or are one of `images` (under `label`, if given)."""
    listed = () if classes is None else classes
    is_scalar = getattr(listed, "ndim", None) == 0  # such a tensor claims to be iterable
    if isinstance(listed, str) or not isinstance(listed, Iterable) or is_scalar:
        listed = [listed]
    names = {known_class(model, name) for name in listed}
    digests = set() if images is None else taught_digests(model.index, images)
    if not names and not digests:
        raise InputError("Name the classes or the images.")
    only = None if label is None else known_class(model, label)
    if only is not None and not any((digest, only) in model.index.positions for digest in digests):
        raise InputError(f"None of the named images is in the class {only!r}.")
    return [
        row.label in names or (row.digest in digests and only in (None, row.label))
        for row in model.index.rows
    ]


def forget(model: Model, chosen: Sequence[bool]) -> Model:
    rows = zip(model.index.rows, chosen, strict=True)
    return model.editable("forget exactly").rewritten(None if gone else row for row, gone in rows)


def relabel(model: Model, chosen: Sequence[bool], to: str) -> Model:
    rows = zip(model.index.rows, chosen, strict=True)
    moved = (row._replace(label=to) if moves else row for row, moves in rows)
    after = model.editable("relabel images").rewritten(moved)
    warn_of_lookalikes(after.index.classes, {to} - set(model.index.classes))
    return after


def rename(model: Model, old: str, new: str, join: bool) -> Model:
    if new != old and new in model.index.classes:
        if not join:
            raise InputError(
                f"There is already a class {new!r}. Choose another name, or join the two classes "
                "with --join (in Python, join=True)."
            )
        rows = model.editable("join classes").index.rows
        return relabel(model, [row.label == old for row in rows], new)
    index = model.index.renamed(old, new)
    warn_of_lookalikes(index.classes, [new])
    return model.updated(index=index)


def find_lesson(model: Model, number: int | None) -> Lesson:
    lessons = {lesson.lesson: lesson for lesson in model.index.history()}
    if not lessons:
        old = " Its images come from a file of format 1, which kept none: use forget."
        raise InputError("The model has no lessons." + old * bool(model.index.rows))
    if number is not None and number not in lessons:
        raise InputError(f"There is no lesson {number}. The model has: {some([*lessons], 20)}.")
    return lessons[max(lessons) if number is None else number]


def undo(model: Model, number: int) -> Model:
    """An image that another lesson also had stays, as it would had this one never been given."""
    rows = (
        row._replace(lessons=tuple(n for n in row.lessons if n != number))
        for row in model.index.rows
    )
    return model.editable("undo a lesson").rewritten(row if row.lessons else None for row in rows)


def warn_of_staying(model: Model, number: int) -> None:
    """`model` is the one before `undo`."""
    rows = [row for row in model.index.rows if number in row.lessons and len(row.lessons) > 1]
    others = sorted({each for row in rows for each in row.lessons} - {number})
    if lessons := [each for each in others if each != BEFORE_LESSONS]:
        count = sum(row.lessons != (BEFORE_LESSONS, number) for row in rows)
        warn(
            f"Lesson {number} shared {count:,} of its images with other lessons, so they stay. "
            f"To remove them, undo these lessons too: {some(lessons, 20)}."
        )
    if older := sum(BEFORE_LESSONS in row.lessons for row in rows):
        warn(
            f"Lesson {number} shared {older:,} of its images with a file of format 1, so they "
            "stay. To remove them, use forget."
        )


def warn_of_emptied(model: Model, left: Iterable[str], dry_run: bool = False) -> None:
    kept = set(left)
    if emptied := ", ".join(name for name in model.index.classes if name not in kept):
        fate = "would have no images left" if dry_run else "have no images left, and are gone"
        warn(f"These classes {fate}: {emptied}.")


def merge(model: Model, others: Sequence[Model], names: Sequence[str]) -> Model:
    """`names` has one for `model` and one for each of the others, for messages."""
    merged, *rest = (each.closed_form("be merged exactly") for each in (model, *others))
    for other, name in zip(rest, names[1:], strict=True):
        if differences := merged.spec.differences(other.spec, _FREE_IN_A_MERGE):
            raise InputError(
                f"Only models with equal settings merge, but {names[0]} has {differences[0]} "
                f"as {name} has."
            )
        if merged.weights["sha256"] != other.weights["sha256"]:
            raise InputError(f"Cannot merge: {names[0]} and {name} have different encoder weights.")
    sets = [set(each.spec.method.views) for each in (merged, *rest)]
    views = [view for view in merged.spec.method.views if view in set.intersection(*sets)]
    if not views:
        raise InputError("The models have no view in common, so they cannot be merged.")
    if lost := set.union(*sets) - set(views):
        warn(
            f"The merged model keeps only the views that all share: {some(views)}. "
            f"It drops {some(sorted(lost))}, so it may be less accurate."
        )
    for other, name in zip(rest, names[1:], strict=True):
        ours, theirs = (_region(each.spec.data.crop) for each in (merged, other))
        if ours != theirs and other.index.classes:
            warn(
                f"The crops differ: {name} reads {theirs}, but the merged model reads {ours}, as "
                f"{names[0]} does. It may answer wrongly for pictures like those of {name}. "
                "If so, teach them to a model with the same crop, and merge that."
            )
    if rest and merged.spec.classifier.fixed_size:
        warn("Fixed-size models list no images, so one that several saw counts for each.")
    merged = merged.narrowed(views)
    for other in rest:
        index = _without_private_parts(other.index, merged)
        merged = merged.merged(other.narrowed(views).updated(index=index))
    if disputed := several_labels(merged.index.positions):
        pairs = sorted({" and ".join(labels) for labels in disputed.values()})
        warn(f"Images under several labels, {len(disputed):,} in all: {some(pairs)}.")
    warn_of_lookalikes(merged.index.classes, set(merged.index.classes) - set(model.index.classes))
    return merged


def history(model: Model) -> list[Lesson]:
    if model.spec.classifier.fixed_size:
        warn("A fixed-size model keeps no history.")
    if older := sum(row.lessons[0] == BEFORE_LESSONS for row in model.index.rows):
        warn(f"{older:,} of the images come from a file of format 1, and belong to no lesson.")
    return model.index.history()


def _region(crop: Box | None) -> str:
    if crop in (None, (0, 0, 1, 1)):
        return "the whole image"
    return "the region " + ",".join(f"{edge:g}" for edge in crop or ())


def _without_private_parts(index: Index, model: Model) -> Index:
    """A model that keeps no names or thumbnails does not gain them by a merge."""
    options = model.spec.classifier
    dropped: dict[str, Any] = {} if options.keep_names else {"name": None}
    dropped |= {} if options.thumbnails else {"thumbnail": b""}
    return replace(index, rows=tuple(row._replace(**dropped) for row in index.rows))
