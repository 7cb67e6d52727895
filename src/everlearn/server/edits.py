"""Each change to a classifier, with the way to take it back."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from everlearn.classifier.results import Sample
from everlearn.core.errors import InputError

if TYPE_CHECKING:
    from everlearn import Classifier


@dataclass(frozen=True)
class Edit:
    description: str
    undo: Callable[[], object]


def counted(number: int) -> str:
    return f"{number:,} image{'' if number == 1 else 's'}"


def forget(classifier: "Classifier", classes: list[str], ids: list[str], label: str | None) -> Edit:
    if not classes and not ids:
        raise InputError("Name the classes or the images to forget.")
    if ids:
        _taught(classifier, ids, label)
    removed = classifier.select(classes or None, ids or None, label=label)
    count = classifier.forget(classes or None, ids or None, label=label)
    names = _listed(list(removed.classes))
    description = f"Removed {counted(count)} from {names}" if ids else f"Removed {names}"
    return Edit(description, lambda: classifier.merge(removed))


def relabel(classifier: "Classifier", ids: list[str], to: str, label: str | None) -> Edit:
    samples = _taught(classifier, ids, label)
    undo = _way_back(classifier, samples, to)
    count = classifier.relabel(ids, to, label=label)
    return Edit(f"Moved {counted(count)} to “{to}”", undo)


def rename(classifier: "Classifier", old: str, new: str, join: bool) -> Edit:
    if join and old != new and new in classifier.classes:
        undo = _way_back(classifier, classifier.samples(old), new)
        classifier.rename(old, new, join=True)
        return Edit(f"Joined “{old}” to “{new}”", undo)
    classifier.rename(old, new)
    return Edit(f"Renamed “{old}” to “{new}”", lambda: classifier.rename(new, old))


def undo_lesson(classifier: "Classifier", lesson: int | None) -> Edit:
    if lesson is None:
        if not (history := classifier.history()):
            raise InputError("There is no lesson to undo.")
        lesson = history[-1].lesson
    removed = classifier.select(lesson=lesson)
    classifier.undo(lesson)
    count = sum(removed.classes.values())
    return Edit(f"Undid lesson {lesson} ({counted(count)})", lambda: classifier.merge(removed))


def crop(classifier: "Classifier", box: tuple[float, float, float, float] | None) -> Edit:
    before = classifier.info()["settings"].get("data.crop")
    classifier.set_crop(box)
    return Edit("Set the crop" if box else "Cleared the crop", lambda: classifier.set_crop(before))


def tune(classifier: "Classifier", precision: float) -> Edit:
    before = classifier.info()["precision"]
    classifier.tune(precision)
    description = (
        f"Asked for {100 * precision:g}% precision" if precision else "Cleared the precision"
    )
    return Edit(description, lambda: classifier.tune(before))


def drop_other_labels(classifier: "Classifier", lesson: int) -> list["Classifier"]:
    """Leave a lesson's images with only the labels that it gave them. Returns what went."""
    keys = {(sample.id, sample.label) for sample in classifier.select(lesson=lesson).samples()}
    ids = {key for key, _ in keys}
    others = [s for s in classifier.samples() if s.id in ids and (s.id, s.label) not in keys]
    removed = []
    for label, found in _by_label(others).items():
        removed.append(classifier.select(images=found, label=label))
        classifier.forget(images=found, label=label)
    return removed


def lesson_undoer(classifier: "Classifier", lesson: int) -> Callable[[], object]:
    """A lesson that is removed and put back gets a new number, so follow one of its images."""
    first = next((sample for sample in classifier.samples() if sample.lesson == lesson), None)
    time = {each.lesson: each.time for each in classifier.history()}.get(lesson)

    def undo() -> object:
        same_time = {each.lesson for each in classifier.history() if each.time == time}
        found = {each.lesson for each in classifier.samples() if first and each.id == first.id}
        moved = [number for number in same_time if number in found and number > lesson]
        return classifier.undo(moved[0] if moved and lesson not in same_time else lesson)

    return undo


def _taught(classifier: "Classifier", ids: list[str], label: str | None) -> list[Sample]:
    """The classifier would take a string that is no id for a path, so it must never see one."""
    wanted = set(ids)
    samples = [sample for sample in classifier.samples(label) if sample.id in wanted]
    if strangers := wanted - {sample.id for sample in samples}:
        owner = "The model" if label is None else f"The class {label!r}"
        raise InputError(f"{owner} has no image with the id {min(strangers)!r}.")
    return samples


def _way_back(classifier: "Classifier", samples: list[Sample], to: str) -> Callable[[], None]:
    """An image that `to` has already, or gets twice, loses a sample, which must be put back."""
    present = {sample.id for sample in classifier.samples() if sample.label == to}
    moved: list[Sample] = []
    absorbed: list[Sample] = []
    for sample in samples:
        if sample.label != to:
            (absorbed if sample.id in present else moved).append(sample)
            present.add(sample.id)
    copies = [classifier.select(images=ids, label=old) for old, ids in _by_label(absorbed).items()]

    def undo() -> None:
        _taught(classifier, [sample.id for sample in moved], to)
        for old, ids in _by_label(moved).items():
            classifier.relabel(ids, old, label=to)
        if copies:
            classifier.merge(*copies)

    return undo


def _by_label(samples: list[Sample]) -> dict[str, list[str]]:
    ids = defaultdict(list)
    for sample in samples:
        ids[sample.label].append(sample.id)
    return ids


def _listed(names: list[str]) -> str:
    return f"“{names[0]}”" if len(names) == 1 else f"{len(names)} classes"
