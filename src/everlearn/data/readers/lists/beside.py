"""Lists that lie among the images of a folder or an archive, and whether they give the labels."""

from collections import defaultdict
from contextlib import suppress
from os.path import normpath, relpath
from pathlib import Path

from everlearn.core.errors import InputError
from everlearn.data.items import Source, class_name, is_missing, some
from everlearn.data.readers.columns import Columns, find_column, heading
from everlearn.data.readers.files import Tree, base_name, folder_name
from everlearn.data.readers.lists.labels import ROBOFLOW, NoLabels
from everlearn.data.readers.lists.paths import UnclearPaths
from everlearn.data.readers.lists.reader import (
    Splits,
    labelled_images,
    states_splits,
)
from everlearn.data.readers.lists.rows import SUFFIXES, cell_at
from everlearn.data.readers.lists.table import Table, read_table
from everlearn.data.readers.lists.unread import find_unread
from everlearn.data.readers.splits import gather_splits, is_filler, parse_split, split_in_path

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face
_IF_NOT_LABELS = "If those are not the labels, move them away, or give each folder with --label."
_MAX_LISTS = 50  # more than that are notes on single images


def read_lists_beside(tree: Tree, named: Columns, warnings: list[str]) -> Source | None:
    """None if the folders give the labels. No file that may hold others goes unmentioned."""
    is_unsorted = _is_unsorted(tree)
    samples = _samples(tree, named, must_read=is_unsorted)
    keys = [key for key, table in samples.items() if _outranks_folders(key, table)]
    if named or is_unsorted:
        keys = keys or list(samples)
    # Beside a list with a label column, one without is for something else: Kaggle's test.csv.
    headed = [key for key in keys if _label_column(samples[key], named) is not None]
    if found := _read(tree, headed or keys, named):
        # A list that was found may come with other forms of it, and with the names of classes.
        if left := [tree.files[key].name for key in find_unread(tree, samples)[0]]:
            warnings.append(f"Any labels in {some(left, 3)} are not read.")
        return found
    for table in samples.values():
        _compare_with_folders(table, tree.path, warnings)
    possible, certain = find_unread(tree, samples)
    if decisive := possible if is_unsorted else certain:
        raise InputError(
            f"{tree.path} seems to have labels in {some(decisive, 3)}, in a form that is not read "
            f"there. Give a CSV file with a path and a label in each row. {_IF_NOT_LABELS}"
        )
    if possible:
        warnings.append(f"The labels come from the folders, and not from {some(possible, 3)}.")
    return None


def _is_unsorted(tree: Tree) -> bool:
    """Whether the images lie in one folder, or in one for each split that is not a class."""
    folders = {folder_name(key) for key in tree.media}
    names = {base_name(folder) for folder in folders}
    are_splits = all(parse_split(name) or is_filler(name) for name in names)
    return len(folders) == 1 or (are_splits and len(folders) == len({*map(split_in_path, folders)}))


def _samples(tree: Tree, named: Columns, must_read: bool) -> dict[str, Table]:
    """The first rows of each list that leads to images."""
    keys = [key for key in tree.files if key.lower().endswith(SUFFIXES)]
    own = {key for key in keys if base_name(key) in (*_METADATA, ROBOFLOW)}
    path = {"path": named["path"]} if "path" in named else {}
    samples = {}
    for key in keys if len(keys) <= _MAX_LISTS else sorted(own):
        try:
            table = read_table(tree, key, path, [], sample=True)
        except InputError as error:
            if must_read and (key in own or isinstance(error, UnclearPaths)):
                raise
            continue
        is_note = key.lower().endswith(".json") and len(table.rows) < 2
        if not is_note and "submission" not in base_name(key).lower():  # Kaggle's example answer
            samples[key] = table
    return samples


def _read(tree: Tree, keys: list[str], named: Columns) -> Source | None:
    warnings: list[str] = []
    lists: dict[str, Splits] = {}
    for key in keys:
        notes: list[str] = []
        with suppress(NoLabels):
            table = read_table(tree, key, named, notes)
            lists[key] = labelled_images(table, named, notes, alone=False)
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
    warnings.insert(0, f"The labels come from {some([tree.files[k].name for k in lists], 3)}.")
    used = {normpath(item.name.partition("#")[0]) for items in splits.values() for item in items}
    images = (file.name for file in tree.media.values())
    if left := [name for name in images if normpath(name.partition("#")[0]) not in used]:
        warnings.append(f"Ignored images that no list labels: {some(left, 3)}.")
    return gather_splits(splits, warnings)


def _label_column(table: Table, named: Columns) -> int | None:
    try:
        return find_column("label", table.header, named, table.name)
    except InputError:
        return None


def _outranks_folders(key: str, table: Table) -> bool:
    """Metadata does not if it holds only captions, or only a number for each class folder."""
    if base_name(key) not in _METADATA:
        return base_name(key) == ROBOFLOW
    found = _by_folder(_placed_rows(table), _label_column(table, {}))
    return bool(found) and not (len(found) > 1 and _are_class_numbers(found))


def _compare_with_folders(table: Table, root: Path, warnings: list[str]) -> None:
    """Refuse a list that divides the folders' images by label, and name one that says more."""
    rows, label_at = _placed_rows(table), _label_column(table, {})
    others = {at for _, cells in rows for at in range(min(len(cells), 64))} - {table.path_at}
    columns = [_by_folder(rows, at) for at in (others if label_at is None else [label_at])]
    columns = [found for found in columns if found]
    note = f"come from the folders. To use those in {table.name}, give that file."
    if columns and not any(_are_class_numbers(c) or _are_folder_names(c) for c in columns):
        if label_at is not None and any(len(labels) > 1 for labels in columns[0].values()):
            raise InputError(
                f"{table.name} gives other labels than the folders do. To use them, give that "
                f"file. {_IF_NOT_LABELS}"
            )
        warnings.append(f"The labels {note}")
    elif rows and not any(parse_split(relpath(folder, root)) for folder in dict(rows)):
        with suppress(InputError):
            if states_splits(table):
                warnings.append(f"The splits {note}")


def _placed_rows(table: Table) -> list[tuple[Path, list[str]]]:
    """A sample of the rows, each with the folder of its image."""
    rows = []
    with suppress(InputError):
        for _, cells in () if table.is_of_predictions else table.rows[:1000]:
            if (item := table.image(cells, table.split)) and not is_missing(item):
                rows.append((Path(item.name).parent, cells))
    return rows


def _by_folder(rows: list[tuple[Path, list[str]]], at: int | None) -> dict[Path, set[str]]:
    found = defaultdict(set)
    for folder, cells in rows:
        if value := cell_at(cells, at):
            found[folder].add(value)
    return found


def _are_class_numbers(found: dict[Path, set[str]]) -> bool:
    return all(len(values) == 1 and min(values).isdecimal() for values in found.values())


def _are_folder_names(found: dict[Path, set[str]]) -> bool:
    return all(
        heading(class_name(value)) in (heading(class_name(part)) for part in folder.parts)
        for folder, values in found.items()
        for value in values
    )
