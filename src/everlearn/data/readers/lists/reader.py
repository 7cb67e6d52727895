"""The labels, splits and domains of a list's rows."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import takewhile

from everlearn.core.errors import InputError
from everlearn.data.items import Item, Source, class_name, some
from everlearn.data.readers.columns import (
    HOW_TO_NAME,
    Columns,
    find_column,
    heading,
    splits_of,
    truth,
)
from everlearn.data.readers.files import Tree, base_name
from everlearn.data.readers.lists.labels import (
    LabelOf,
    find_labels,
    is_one_hot,
    marked_columns,
    one_hot,
)
from everlearn.data.readers.lists.rows import Row, cell_at, clean
from everlearn.data.readers.lists.table import Table, read_table
from everlearn.data.readers.splits import TRAIN, gather_splits, split_in_path, split_named

Splits = dict[int, list[Item]]


def read_list(tree: Tree, key: str, named: Columns) -> Source:
    warnings: list[str] = []
    table = read_table(tree, key, named, warnings)
    return gather_splits(labelled_images(table, named, warnings, alone=True), warnings)


def read_paths(tree: Tree, key: str, named: Columns, warnings: list[str]) -> list[Item]:
    """Every image that a list names. It needs no labels, and any that it has are not read."""
    table = read_table(tree, key, named, warnings)
    items = {line: table.image(cells, table.split) for line, cells in table.rows}
    _report_lines(table, [line for line, item in items.items() if not item], "image", warnings)
    return [item for item in items.values() if item]


def labelled_images(table: Table, named: Columns, warnings: list[str], alone: bool) -> Splits:
    """For a list that is not `alone`, its own name tells the split of rows that state none."""
    label_at = domain_at = split_at = None
    split_of: dict[str, int] = {}
    if "label" not in named and is_one_hot(table):  # whatever its classes are called
        label_of = one_hot(table, marked_columns(table))
    else:
        label_at = find_column("label", table.header, named, table.name)
        label_at = None if label_at == table.path_at else label_at
        domain_at = find_column("domain", table.header, named, table.name)
        split_at, split_of = _split_column(table, named, label_at, warnings)
        label_of = find_labels(table, label_at, {table.path_at, split_at, domain_at}, warnings)
    rows = _reviewed(table, label_at, warnings) if table.is_of_predictions else table.rows
    is_headed = label_at is not None and table.header
    folder_splits = _folder_splits(table, label_of, warnings) if split_at is None else {}

    splits: Splits = defaultdict(list)
    listed_as: dict[str, str] = {}
    incomplete = []
    for line, cells in rows:
        path, label, stated = (
            cell_at(cells, table.path_at),
            label_of(line, cells),
            cell_at(cells, split_at),
        )
        if (split := split_of.get(stated)) is None and stated:
            raise InputError(
                f"{table.name}, line {line}: the split is {stated!r}. Use train, test or val."
            )
        split = folder_splits.get(_folder_of(path), split) if folder_splits else split
        too_wide = is_headed and any(map(clean, cells[len(table.header) :]))
        if too_wide or (not table.is_of_predictions and re.search("[\r\n]", path + label)):
            raise InputError(
                f"{table.name}, line {line}: the cells do not match the columns. "
                "Check its quotes, and quote any cell that contains the separator."
            )
        item = table.image(cells, table.split if split is None else split) if label else None
        if item is None:
            incomplete.append(line)
            continue
        if table.searches and listed_as.setdefault(item.name, path).lower() != path.lower():
            raise InputError(
                f"{table.name}, line {line}: {path!r} and {listed_as[item.name]!r} both lead to "
                f"{item.name}. Give paths that start from the list's folder."
            )
        item = replace(item, label=label, domain=class_name(cell_at(cells, domain_at)))
        splits[(TRAIN if alone else table.split) if split is None else split].append(item)
    _report_lines(table, incomplete, "image or label", warnings)
    _refuse_doubles(table, splits)
    return splits


def states_splits(table: Table) -> bool:
    """Whether it holds images out, by its name or by a column."""
    if split_in_path(base_name(table.name)):
        return True
    label_at = find_column("label", table.header, {}, table.name)
    return any(_split_column(table, {}, label_at, [])[1].values())


def _folder_of(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[0]


def _folder_splits(table: Table, label_of: LabelOf, warnings: list[str]) -> dict[str, int]:
    """Each folder's split, if all paths lead into folders such as `train` and `val`."""
    if table.is_of_predictions or split_in_path(base_name(table.name)) is not None:
        return {}
    folders = {_folder_of(cell) for cell in table.values(table.path_at) if cell}
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    splits = {}
    for folder in folders:
        found = [s for part in folder.split("/")[shared:] if (s := split_named(part)) is not None]
        if not found:
            return {}
        splits[folder] = found[0]
    if TRAIN not in splits.values() or len(set(splits.values())) < 2:
        return {}
    if all(split_named(label_of(*row)) is not None for row in table.rows):  # they are classes
        return {}
    warnings.append(
        f"The splits of {table.name} come from the folders in its paths, as it has no split column."
    )
    return splits


def _refuse_doubles(table: Table, splits: Splits) -> None:
    """Such as a list with one row for each annotator, or for each object in a photo."""
    first: dict[str, str] = {}
    doubles = {
        item.name: None
        for items in splits.values()
        for item in items
        if first.setdefault(item.name, item.label) != item.label
    }
    if doubles:
        raise InputError(
            f"{table.name} gives several labels to {some([*doubles], 3)}. Keep one row for each."
        )


def _report_lines(table: Table, lines: list[int], lacking: str, warnings: list[str]) -> None:
    if lines:
        which = f"line {lines[0]}" if len(lines) == 1 else f"lines {some(lines)}"
        warnings.append(f"Ignored rows of {table.name} with no {lacking}, on {which}.")


def _split_column(
    table: Table, named: Columns, label_at: int | None, warnings: list[str]
) -> tuple[int | None, dict[str, int]]:
    """By its heading, or else the one column that divides the rows into splits."""
    at = find_column("split", table.header, named, table.name)
    if at is not None and at not in (table.path_at, label_at):
        values = table.values(at)
        by_name = {value: split for value in values if (split := split_named(value)) is not None}
        return at, splits_of(cell_at(table.header, at), values) or by_name
    width = max(len(cells) for _, cells in table.rows)
    others = [index for index in range(min(width, 64)) if index not in (table.path_at, label_at)]
    found = {}
    for index in others:
        title, values = cell_at(table.header, index), table.values(index)
        # Without a label column, "train" may be a class: as the only value, or as a heading.
        is_alone = len(others) == 1 and not heading(title).startswith("is_")
        is_class = label_at is None and (is_alone or split_named(title) is not None)
        splits = None if is_class else splits_of(title, values)
        if splits and len(set(splits.values())) > 1:
            found[index] = splits
        elif not is_class and len(values) < 10 and len({*map(split_named, values)} - {None}) > 1:
            warnings.append(
                f"The column {title or index + 1!r} of {table.name} is not used as the split, "
                f"because it holds more than train, test and val: {some(sorted(values))}."
            )
    if len(found) > 1:
        titles = [cell_at(table.header, index) or index + 1 for index in found]
        raise InputError(
            f"Cannot tell which column of {table.name} is the split: {some(titles)}. "
            + HOW_TO_NAME.format("split")
        )
    return next(iter(found.items()), (None, {}))


def _reviewed(table: Table, label_at: int | None, warnings: list[str]) -> list[Row]:
    """The rows whose label was changed or marked. The others are the model's own guesses."""
    headings = [heading(cell) for cell in table.header]
    guess_at = headings.index("predicted" if "predicted" in headings else "top1")
    marks = [at for at, title in enumerate(headings) if title == "reviewed"]
    rows = [
        (line, cells)
        for line, cells in table.rows
        if class_name(cell_at(cells, label_at)) != class_name(cell_at(cells, guess_at))
        or any(truth(cell_at(cells, at)) is not False for at in marks)
    ]
    if left := len(table.rows) - len(rows):
        warnings.append(
            f"Left out {left:,} rows of {table.name} that still hold the model's own answer. "
            "To use one, put an x beside it in a column headed 'reviewed'."
        )
    return rows
