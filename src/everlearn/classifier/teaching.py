"""One sitting: sort new images from repeated ones, learn them, and report what is doubtful."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from everlearn.classifier.encoding import Journal
from everlearn.classifier.model import Example, Model
from everlearn.classifier.reading import Skipped, digests, warn
from everlearn.classifier.results import Learned
from everlearn.core.errors import InputError
from everlearn.data.sources import Item


def teach(model: Model, items: Sequence[Item], strict: bool, journal: Journal) -> Learned:
    skipped, known, old_classes = Skipped(strict), set(model.examples()), list(model.classes)
    offered = [((digest, item.label), item) for digest, item in digests(items, skipped)]
    lessons: dict[Example, Item] = {}
    for example, item in offered:
        if example not in known:
            lessons.setdefault(example, item)
    added = model.learn(lessons, skipped, journal) if lessons else []
    known.update(added)
    usable = sum(example in known for example, _ in offered)
    if not usable:
        raise InputError("None of the images could be read, so nothing was learned.")

    disputed = several_labels(known)
    names = {digest: item.name for (digest, _), item in offered if digest in disputed}
    conflicts = [
        f"{name} is the same image under several labels: {', '.join(disputed[digest])}."
        for digest, name in names.items()
    ]
    for conflict in conflicts:
        warn(f"{conflict} It counts for each.")
    new_classes = model.classes[len(old_classes) :]
    spellings = {name.casefold(): name for name in old_classes}
    for name in new_classes:
        if twin := spellings.get(name.casefold()):
            warn(f"The new class {name} differs from the class {twin} only in letter case.")
    return Learned(len(added), usable - len(added), new_classes, conflicts, skipped.reasons)


def several_labels(examples: Iterable[Example]) -> dict[bytes, list[str]]:
    labels = defaultdict(list)
    for digest, name in examples:
        labels[digest].append(name)
    return {digest: sorted(names) for digest, names in labels.items() if len(names) > 1}
