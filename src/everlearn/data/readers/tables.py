"""CSV and TSV lists of path and label, as people and spreadsheets save them."""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path

from everlearn.core.errors import InputError
from everlearn.core.text import spreadsheet_text
from everlearn.data.images import is_image_name
from everlearn.data.items import (
    Item,
    Source,
    choose_held_out,
    class_name,
    file_item,
    gather,
    some,
    split_rank,
)
from everlearn.data.readers.files import DiskFile, File, Tree, read_text, unreadable
from everlearn.data.readers.listed_paths import Locate, finder

SUFFIXES = (".csv", ".tsv")
MAX_BYTES = 256 * 2**20
LABEL_HEADINGS = (
    *("label", "fine_label", "labels", "class", "class_name", "classname", "label_name"),
    *("category", "target"),
)
_SPLIT_HEADINGS = ("split", "set", "subset")
_GAP_WORDS = ("na", "n/a", "nan", "null")  # each is also some real class's name
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")

Row = tuple[int, list[str]]  # line number and cells


class NotAList(InputError):
    """The file does not list images at all."""


def read_rows(file: File, warnings: list[str]) -> list[Row]:
    """The rows that are not empty, split at whichever separator sets image names apart."""
    if file.size > MAX_BYTES:
        raise InputError(f"{file.name} is over the limit of {MAX_BYTES >> 20} MiB for a list.")
    text = read_text(file, warnings)

    def fit(separator: str) -> int:
        try:
            sample = _parse(text[:50_000], separator)
        except csv.Error:
            return 0
        return sum(len(cells) > 1 and any(map(is_image_name, cells)) for _, cells in sample)

    try:
        return _parse(text, max("\t;,|", key=fit))
    except csv.Error as error:
        raise unreadable(file, error) from error


def _parse(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [_clean(cell) for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _clean(cell: str) -> str:
    cell = cell.replace("\0", "").strip()
    if cell.startswith("'") and spreadsheet_text(cell[1:]) == cell:
        return cell[1:]  # quoted so that a spreadsheet would not run it, as `predict --csv` does
    return "" if _SPREADSHEET_ERROR.fullmatch(cell) else cell


def whole_number(cell: str) -> int | None:
    """Also as programs write one: 3.0, 3,00 or 3.0E+00."""
    if not re.fullmatch(r"-?\d{1,15}([.,]0{1,2}|(\.\d+)?[eE]\+\d\d)?", cell):
        return None
    number = float(cell.replace(",", "."))
    return int(number) if number.is_integer() else None


def read_table(tree: Tree, key: str) -> Source:
    table = tree.files[key]
    warnings: list[str] = []
    locate = finder(tree, key)
    above, rows, path_at = _find_paths(table, locate, warnings)
    label_at, split_at, width = _columns(table, above, rows, path_at)

    names = _class_names({_cell(cells, label_at) for _, cells in rows})
    if doubtful := sorted(name for name in names if name.lower() in _GAP_WORDS):
        warnings.append(
            f"These labels in {table.name} were taken for classes: {some(doubtful)}. "
            "If they mean that there is no label, empty those cells."
        )
    splits: dict[int, list[Item]] = defaultdict(list)
    incomplete = []
    for line, cells in rows:
        path, label = _cell(cells, path_at), names[_cell(cells, label_at)]
        if any(cells[width:]) or any("\n" in text or "\r" in text for text in (path, label)):
            raise InputError(
                f"{table.name}, line {line}: the cells do not match the columns. "
                "Check its quotes, and quote any cell that contains the separator."
            )
        file = _file(table, locate, path) if label else None
        if file is None:
            incomplete.append(line)
            continue
        rank = split_rank(_cell(cells, split_at) or "train")
        if rank is None:
            raise InputError(
                f"{table.name}, line {line}: the split is {_cell(cells, split_at)!r}. "
                "Use train, test or val."
            )
        splits[rank].append(file_item(file, label))
    if incomplete:
        warnings.append(
            f"Ignored lines of {table.name} with no image or label: {some(incomplete)}."
        )
    return gather(splits[0], choose_held_out(splits, warnings), warnings=warnings)


def read_paths(path: Path, warnings: list[str]) -> list[Item]:
    """Every image that a list names. It needs no labels, and any that it has are not read."""
    table = DiskFile.at(path)
    locate = finder(Tree(path, {path.name: table}, []), path.name)
    _, rows, path_at = _find_paths(table, locate, warnings)
    files = {line: _file(table, locate, _cell(cells, path_at)) for line, cells in rows}
    if incomplete := [line for line, file in files.items() if file is None]:
        warnings.append(f"Ignored lines of {table.name} with no image: {some(incomplete)}.")
    return [file_item(file) for file in files.values() if file]


def _find_paths(
    table: File, locate: Locate, warnings: list[str]
) -> tuple[list[list[str]], list[Row], int]:
    """The rows above the first image, the rows from there on, and the column of the paths."""
    rows = read_rows(table, warnings)
    columns: dict[int, list[str]] = defaultdict(list)
    for _, cells in rows:
        for index, cell in enumerate(cells):
            if is_image_name(cell):
                columns[index].append(cell)
    if not columns:
        raise NotAList(
            f"{table.name} names no image files. Each row needs a path and a label, "
            "such as: photos/tom.jpg,cat"
        )
    # A column of bare file names often stands beside the one that leads to the files.
    fullest = sorted(columns, key=lambda index: -len(columns[index]))
    path_at = next((index for index in fullest if any(map(locate, columns[index]))), None)
    if path_at is None:
        raise InputError(
            f"None of the images in {table.name} was found, such as "
            f"{columns[fullest[0]][0]!r}. Paths start from the list's own folder."
        )
    start = next(i for i, row in enumerate(rows) if _file(table, locate, _cell(row[1], path_at)))
    return [cells for _, cells in rows[:start]], rows[start:], path_at


def _file(table: File, locate: Locate, path: str) -> File | None:
    """A missing image stays in the list, to be skipped and named like a damaged one."""
    if path and (file := locate(path)):
        return file
    return DiskFile.at(Path(table.name).parent / path) if is_image_name(path) else None


def _cell(cells: list[str], index: int | None) -> str:
    return cells[index] if index is not None and index < len(cells) else ""


def _class_names(cells: set[str]) -> dict[str, str]:
    """In a column of whole numbers, 3.0 is the class 3. Leading zeros are kept."""
    numbers = {cell: whole_number(cell) for cell in cells if cell and not cell.isdecimal()}
    numbers = {} if None in numbers.values() else numbers
    return {cell: class_name(numbers.get(cell, cell)) for cell in cells}


def _columns(
    table: File, above: list[list[str]], rows: list[Row], path_at: int
) -> tuple[int, int | None, int]:
    """Where the label and the split are, and how many columns there are."""
    headers = [[re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells] for cells in above]
    header = next((cells for cells in headers[::-1] if set(cells) & set(LABEL_HEADINGS)), None)
    header = header or (headers[-1] if headers else [])

    def headed(names: tuple[str, ...]) -> int | None:
        found = [i for name in names for i, cell in enumerate(header) if cell == name]
        return next((i for i in found if i != path_at), None)

    label_at, split_at = headed(LABEL_HEADINGS), headed(_SPLIT_HEADINGS)
    used = {i for _, cells in rows for i, cell in enumerate(cells) if cell}
    if label_at is None:
        others = sorted(used - {path_at, split_at})
        if len(others) != 1:
            raise InputError(
                f"Cannot tell which column of {table.name} is the label. "
                "Give it two columns, or a header that calls one column 'label'."
            )
        label_at = others[0]
    if label_at not in used:
        raise InputError(f"The label column of {table.name} is empty.")
    is_header = set(header) & set(LABEL_HEADINGS)
    width = len(header) if is_header else max(used) + 1
    return label_at, split_at, width
