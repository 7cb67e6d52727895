"""The names that people give to training, test and validation splits."""

import re
from collections.abc import Iterable, Mapping, Sequence

from everlearn.data.items import Item, Source, gather

TRAIN, TEST, VALIDATION = 0, 1, 2

_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
    **dict.fromkeys(
        ("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), VALIDATION
    ),
}
# Words that say nothing about what a folder holds.
_FILLER = r"(?:dataset|data|set|images|image|imgs|img|split|files|samples|photos|pictures)"
_SPLIT = re.compile(rf"({'|'.join(_WORDS)}){_FILLER}?")


def parse_split(name: str) -> tuple[int, str] | None:
    """The split that a name mentions and its other words: `seg_train2` gives (TRAIN, "seg")."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    for word in words:
        if match := _SPLIT.fullmatch(word):
            return _WORDS[match[1]], " ".join(w for w in words if w != word and not is_filler(w))
    return None


def split_named(name: str) -> int | None:
    """The split, if the name says nothing else: `training_set`, but not `train_station`."""
    found = parse_split(name)
    return found[0] if found and not found[1] else None


def split_in_path(key: str) -> int | None:
    """The split that a file's name mentions, or else the nearest folder above it."""
    return next((found[0] for part in key.split("/")[::-1] if (found := parse_split(part))), None)


def is_filler(name: str) -> bool:
    return bool(re.fullmatch(_FILLER, name.casefold()))


def gather_splits(
    splits: Mapping[int, Sequence[Item]], warnings: list[str], order: Iterable[str] | None = None
) -> Source:
    """The held-out images are the test split if there is one, otherwise the validation split."""
    test, validation = splits.get(TEST, []), splits.get(VALIDATION, [])
    if test and validation:
        warnings.append(
            f"There is a test split, so {len(validation)} validation images are unused."
        )
    return gather(splits.get(TRAIN, []), test or validation, order, warnings)
