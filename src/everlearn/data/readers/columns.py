"""Which column of a list or a parquet file is the label, the split or the domain."""

import re
from collections.abc import Mapping, Sequence

from everlearn.core.errors import InputError, unknown_name
from everlearn.data.items import some
from everlearn.data.readers.splits import TEST, TRAIN, split_named

ROLES = ("path", "label", "split", "domain")
HEADINGS = {
    "path": (
        "path",
        "file_name",
        "filename",
        "file",
        "image",
        "img",
        "image_id",
        "image_name",
        "id",
    ),
    "label": (
        *("label", "fine_label", "labels", "class", "class_name", "classname", "label_name"),
        *("category", "target", "choice"),
    ),
    "split": ("split", "set", "subset"),
    "domain": ("domain",),
}
HOW_TO_NAME = "Name it with --column {0}=NAME, or head it {0!r}."

_TRUTH = {
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("", "0", "0.0", "false", "f", "no", "n", "falsch", "faux", "falso"), False),
}

Columns = Mapping[str, str | int]  # for a role, a heading or a column's number from 1


def heading(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def truth(text: str) -> bool | None:
    return _TRUTH.get(text.lower())


def find_column(role: str, header: Sequence[str], named: Columns, where: str) -> int | None:
    """The column that the user named for a role, or else the one with a usual heading."""
    headings = [heading(cell) for cell in header]
    if role not in named:
        return next((headings.index(name) for name in HEADINGS[role] if name in headings), None)
    if (name := heading(str(named[role]))) in headings:
        return headings.index(name)
    if re.fullmatch(r"[1-9]\d{0,4}", name):
        return int(name) - 1
    raise InputError(
        f"{where} has no column {named[role]!r}. Its columns are: {some(header, 20) or 'unnamed'}."
    )


def check_roles(named: Columns) -> None:
    for role in named:
        if role not in ROLES:
            raise unknown_name("kind of column", role, ROLES)


def splits_of(title: str, values: set[str]) -> dict[str, int] | None:
    """Each value's split, if the column holds names of splits or is a flag such as `is_valid`."""
    splits = {value: split_named(value) for value in values if value}
    if splits and None not in splits.values():
        return {value: split for value, split in splits.items() if split is not None}
    flagged = split_named(re.sub(r"^(is|in|for)_?", "", heading(title)))
    if flagged is None or None in map(truth, values):
        return None
    yes, no = (TRAIN, TEST) if flagged == TRAIN else (flagged, TRAIN)
    return {value: yes if truth(value) else no for value in values}
