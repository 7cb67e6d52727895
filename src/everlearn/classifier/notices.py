"""What the user should know after a change, whatever its kind."""

from collections.abc import Iterable, Iterator

from everlearn.classifier.inspection import notices as inspection
from everlearn.classifier.inspection.model import InspectingModel
from everlearn.classifier.model import Model
from everlearn.classifier.results import Change, Notice
from everlearn.data.items import lookalikes, some


def after_change(before: Model, after: Model, change: Change) -> Iterator[Notice]:
    new = {name for name in after.classes if name not in before.classes}
    gone = [name for name in before.classes if name not in after.classes]
    if gone and change.kind not in ("rename", "join"):
        text = f"These classes have no images left, and are gone: {some(gone, 20)}."
        yield Notice("classes gone", text, gone)
    if alike := [names for names in lookalikes(after.classes) if new.intersection(names)]:
        groups = [" and ".join(map(repr, names)) for names in alike]
        text = f"These classes are separate, though their names look alike: {some(groups)}."
        yield Notice("look-alike names", text, [name for names in alike for name in names])
    if isinstance(after, InspectingModel):
        yield from inspection.after_change(before, after)
    if before.threshold.holds and not after.threshold.holds:
        text = (
            f"The images no longer show the precision of {100 * after.threshold.precision:g}% "
            "that the model was tuned for. Check the labels with audit, or tune it again."
        )
        yield Notice("precision lost", text)


def several_labels(labels: Iterable[tuple[str, list[str]]]) -> list[Notice]:
    """From each image's name and its classes."""
    return [
        Notice(
            "several labels",
            f"{image} is the same image under several labels: {', '.join(sorted(names))}.",
            [image],
        )
        for image, names in labels
        if len(names) > 1
    ]
