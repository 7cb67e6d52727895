"""What the user of an inspecting model should know after a change."""

from collections.abc import Iterator

from everlearn.classifier.inspection.model import MOST_IMAGES, InspectingModel
from everlearn.classifier.model import Model
from everlearn.classifier.results import Notice
from everlearn.data.items import some
from everlearn.data.readers.mvtec import GOOD
from everlearn.heads.good_scores import ENOUGH_IMAGES


def after_change(before: Model, after: InspectingModel) -> Iterator[Notice]:
    changed = [name for name, count in after.classes.items() if before.classes.get(name) != count]
    counts = {name: after.products[name].good.images for name in changed}
    if few := [name for name, count in counts.items() if count < ENOUGH_IMAGES]:
        text = (
            "Too few different images for a reliable threshold: "
            f"{some([f'{name} ({counts[name]})' for name in few])}. Teach at least "
            f"{ENOUGH_IMAGES} good parts of each. Near-duplicates count as one."
        )
        yield Notice("few images", text, few)
    full = [name for name in changed if after.classes[name] > MOST_IMAGES]
    if full := [name for name in full if before.classes.get(name, 0) <= MOST_IMAGES]:
        text = f"Parts are compared with the latest {MOST_IMAGES:,} images only of: {some(full)}."
        yield Notice("many images", text, full)
    new = [name for name in after.classes if name not in before.classes]
    others = [name for name in new if name.lower() not in GOOD]
    if others and len(others) < len(new):
        text = (
            f"Every class of an inspecting model is a kind of good part, so these now pass: "
            f"{some(others)}. If they are defects, undo this and teach the good parts alone."
        )
        yield Notice("defects taught", text, others)
