"""One lesson: tell new images from repeated ones, learn them, and report what is doubtful."""

import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from everlearn.classifier.inbox import warn_of_sorted_folders
from everlearn.classifier.index import Index, Key, Row
from everlearn.classifier.journal import Journal
from everlearn.classifier.models.base import Model
from everlearn.classifier.reading import Reader
from everlearn.classifier.results import Learned
from everlearn.classifier.upkeep.audit import suspects_among_last
from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.data.items import choose_white, some
from everlearn.data.sources import Item

THUMBNAIL_PIXELS = 96


def teach(
    model: Model,
    items: Sequence[Item],
    reader: Reader,
    note: str | None = None,
    journal: Journal | None = None,
    ray: str | None = None,
    hurry: bool = False,
) -> tuple[Model, Learned]:
    model = _with_white_level(model, items)
    offered = [((digest, item.label), item) for digest, item in reader.digests(items)]
    distinct: dict[Key, Item] = {}
    for key, item in offered:
        distinct.setdefault(key, item)
    known = model.index.positions
    new = {key: item for key, item in distinct.items() if key not in known}
    prepared = model.prepare(new, reader, journal, ray)
    usable = {key: item for key, item in distinct.items() if key in known or key in prepared}
    # Of several files with the same bytes, such as empty ones, only one may have been tried.
    untried = [item for key, item in offered if key not in usable and item not in reader.skipped]
    list(reader.each(untried, model.spec.framing.pixels, "Decoding"))
    if not usable:
        raise InputError("None of the images could be read, so nothing was learned.")

    taught = model.taught(Index.of_lesson(_rows(model, usable, prepared), note), prepared)
    if hurry:
        taught = taught.hurried(model)

    new_classes = list(taught.index.classes[len(model.index.classes) :])
    warn_of_lookalikes(taught.index.classes, new_classes)
    warn_of_sorted_folders(new_classes)
    if note and model.spec.classifier.fixed_size:
        warn("A fixed-size model keeps no history, so the note is not stored.")
    return taught, Learned(
        added=len(prepared),
        repeated=sum(key in usable for key, _ in offered) - len(prepared),
        new_classes=new_classes,
        conflicts=_conflicts(known, usable),
        skipped=reader.reasons,
        lesson=taught.index.lessons[-1].number if taught.index.lessons else None,
        suspects=suspects_among_last(taught, len(prepared)),
    )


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


def several_labels(keys: Iterable[Key]) -> dict[bytes, list[str]]:
    labels = defaultdict(list)
    for digest, name in keys:
        labels[digest].append(name)
    return {digest: sorted(names) for digest, names in labels.items() if len(names) > 1}


def _with_white_level(model: Model, items: Sequence[Item]) -> Model:
    """Only an empty model chooses one, because all its images must have the same scale."""
    if model.index.classes or model.spec.data.white_level or not (white := choose_white(items)):
        return model
    warn(f"This model takes {white:g} as white in high-bit images (data.white_level).")
    return model.updated(spec=model.spec.changed({"data.white_level": white}))


def _rows(model: Model, items: Mapping[Key, Item], new: Iterable[Key]) -> list[Row]:
    options, keys = model.spec.classifier, list(new)
    pictures = {}
    if options.thumbnails and not options.fixed_size:
        found = Reader().each(
            [items[key] for key in keys], lambda e: _thumbnail(model, e), "Saving"
        )
        pictures = {keys[row]: picture for row, picture in found}
    return [
        Row(*key, name=item.name if options.keep_names else None, thumbnail=pictures.get(key, b""))
        for key, item in items.items()
    ]


def _thumbnail(model: Model, item: Item) -> bytes:
    image, jpeg = model.spec.framing.region(item, THUMBNAIL_PIXELS).copy(), io.BytesIO()
    image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    image.info = {}  # or the original's comment would be copied
    image.save(jpeg, "JPEG", quality=75)
    return jpeg.getvalue()


def _conflicts(known: Iterable[Key], offered: Mapping[Key, Item]) -> list[str]:
    names = {digest: item.name for (digest, _), item in offered.items()}
    disputed = several_labels({*offered, *(key for key in known if key[0] in names)})
    conflicts = [
        f"{name} is the same image under several labels: {', '.join(disputed[digest])}."
        for digest, name in names.items()
        if digest in disputed
    ]
    for conflict in conflicts:
        warn(f"{conflict} It counts for each.")
    return conflicts
