"""One sitting: sort new images from repeated ones, learn them, and report what is doubtful."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from everlearn.classifier.encoding import Journal
from everlearn.classifier.model import Example, Model
from everlearn.classifier.reading import Skipped, digests, pixel_batches, warn
from everlearn.classifier.results import Learned
from everlearn.core.errors import InputError
from everlearn.data.items import some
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
    # Of several files with the same bytes, such as empty ones, only one may have been tried.
    untried = [item for key, item in offered if key not in known and item not in skipped.items]
    for _ in pixel_batches(untried, model.recipe.size, skipped, "Decoding"):
        pass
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
    warn_of_lookalikes(model.classes, new_classes)
    return Learned(len(added), usable - len(added), new_classes, conflicts, skipped.reasons)


def warn_of_lookalikes(classes: Iterable[str], new: Iterable[str]) -> None:
    """Only the user knows whether "Coffee mug" and "coffee_mug" were meant as two classes."""
    spellings, fresh = defaultdict(list), set(new)
    for name in classes:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        spellings[re.sub(r"[\s_-]+", " ", plain)].append(name)
    alike = [names for names in spellings.values() if len(names) > 1 and fresh.intersection(names)]
    if alike:
        groups = [" and ".join(map(repr, names)) for names in alike]
        warn(f"These classes are separate, though their names look alike: {some(groups)}.")


def several_labels(examples: Iterable[Example]) -> dict[bytes, list[str]]:
    labels = defaultdict(list)
    for digest, name in examples:
        labels[digest].append(name)
    return {digest: sorted(names) for digest, names in labels.items() if len(names) > 1}
