"""Lists that lie among the images of a folder or an archive, and whether they give the labels."""

from collections import defaultdict
from contextlib import suppress

from everlearn.core.errors import InputError
from everlearn.data.frames.video import is_media_name
from everlearn.data.items import Source, some
from everlearn.data.readers.columns import Columns, find_column
from everlearn.data.readers.files import Tree, base_name, folder_name
from everlearn.data.readers.lists.reader import NoLabels, Splits, labelled_images
from everlearn.data.readers.lists.rows import SUFFIXES, cell_at
from everlearn.data.readers.lists.table import Table, read_table
from everlearn.data.readers.splits import gather_splits, split_in_path

_OWN_NAMES = ("metadata.csv", "metadata.jsonl", "_classes.csv")  # Hugging Face's and Roboflow's
_MAX_LISTS = 50  # more than that are notes on single images


def read_lists_beside(tree: Tree, named: Columns, warnings: list[str]) -> Source | None:
    """None if the folders give the labels. A list that contradicts them gets a warning."""
    keys = [key for key in tree.files if key.lower().endswith(SUFFIXES)]
    keys = [key for key in keys if "submission" not in base_name(key).lower()]  # Kaggle's example
    if len(keys) > _MAX_LISTS:
        keys = [key for key in keys if base_name(key).lower() in _OWN_NAMES]
    samples = {}
    for key in keys:
        with suppress(InputError):
            samples[key] = read_table(
                tree, key, {k: v for k, v in named.items() if k == "path"}, [], sample=True
            )
    if unread := [key for key in keys if key not in samples and base_name(key) in _OWN_NAMES]:
        read_table(tree, unread[0], named, [])  # to raise the reason
    own = [
        key
        for key, table in samples.items()
        if base_name(key).lower() in _OWN_NAMES and _is_labelled(table, key)
    ]
    if named or _is_unsorted(tree):
        own = own or list(samples)
    if not own:
        warnings += [
            f"The labels come from the folders. To use those in {table.name}, give that file."
            for table in samples.values()
            if _contradicts_folders(table)
        ]
        return None
    return _read(tree, own, named)


def _read(tree: Tree, keys: list[str], named: Columns) -> Source | None:
    warnings: list[str] = []
    lists: dict[str, Splits] = {}
    for key in keys:
        notes: list[str] = []
        # Such as Kaggle's test.csv, which lacks the label column.
        if len(keys) > 1 and "label" in named and not _has_column(tree, key, named):
            continue
        with suppress(NoLabels):
            lists[key] = labelled_images(
                read_table(tree, key, named, notes), named, notes, alone=False
            )
            warnings += notes
    if not lists:
        return None
    places = [(folder_name(key), split_in_path(key)) for key in lists]
    if len(set(places)) < len(places):
        raise InputError(f"{tree.path} holds several lists of labels: {some([*lists])}. Give one.")
    splits: Splits = defaultdict(list)
    for found in lists.values():
        for split, items in found.items():
            splits[split] += items
    used = {item.name for items in splits.values() for item in items}
    names = [tree.files[key].name for key in lists]
    warnings.insert(0, f"The labels come from {some(names, 3)}.")
    if left := [
        f.name for key, f in tree.files.items() if is_media_name(key) and f.name not in used
    ]:
        warnings.append(f"Ignored images that no list labels: {some(left, 3)}.")
    return gather_splits(splits, warnings)


def _has_column(tree: Tree, key: str, named: Columns) -> bool:
    try:
        table = read_table(tree, key, {}, [], sample=True)
        return find_column("label", table.header, named, key) is not None
    except InputError:
        return False


def _is_unsorted(tree: Tree) -> bool:
    """Whether the images of each split all lie in one folder."""
    folders = {folder_name(key) for key in tree.files if is_media_name(key)}
    return len(folders) == len(set(map(split_in_path, folders)))


def _is_labelled(table: Table, key: str) -> bool:
    """Hugging Face's metadata may also hold only captions, beside class folders."""
    return key.endswith("_classes.csv") or find_column("label", table.header, {}, key) is not None


def _contradicts_folders(table: Table) -> bool:
    at = find_column("label", table.header, {}, table.name)
    if at is None or table.is_of_predictions:
        return False
    labels_in = defaultdict(set)
    with suppress(InputError):
        for _, cells in table.rows[:1000]:
            if (label := cell_at(cells, at)) and (item := table.image(cells, table.split)):
                labels_in[folder_name(item.name.replace("\\", "/"))].add(label)
    return any(len(labels) > 1 for labels in labels_in.values())
