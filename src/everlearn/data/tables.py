"""CSV and TSV lists of path and label, as people and spreadsheets save them."""

import csv
import io
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

from everlearn.core.errors import InputError
from everlearn.data.files import DiskFile, File, Tree, nfc, read_bytes, unreadable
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

SUFFIXES = (".csv", ".tsv")
MAX_BYTES = 256 * 2**20
LABEL_HEADINGS = (
    *("label", "fine_label", "labels", "class", "class_name", "classname", "label_name"),
    *("category", "target"),
)
_SPLIT_HEADINGS = ("split", "set", "subset")

Row = tuple[int, list[str]]  # line number and cells


class NotAList(InputError):
    """The file does not list images at all."""


def read_rows(file: File) -> list[Row]:
    """The rows that are not empty, split at whichever separator sets image names apart."""
    from charset_normalizer import from_bytes

    if file.size > MAX_BYTES:
        raise InputError(f"{file.name} is over the limit of {MAX_BYTES >> 20} MiB for a list.")
    decoded = from_bytes(read_bytes(file)).best()
    if decoded is None:
        raise NotAList(f"{file.name} is not an image, an archive, parquet or a text list.")
    text = str(decoded)

    def fit(separator: str) -> int:
        try:
            sample = _parse(text[:50_000], separator)
        except csv.Error:
            return 0
        return sum(len(cells) > 1 and any(map(is_image_name, cells)) for _, cells in sample)

    try:
        return _parse(text, max("\t;,| ", key=fit))
    except csv.Error as error:
        raise unreadable(file, error) from error


def _parse(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def read_table(tree: Tree, key: str) -> Source:
    table = tree.files[key]
    rows = read_rows(table)
    counts = Counter(i for _, cells in rows for i, cell in enumerate(cells) if is_image_name(cell))
    if not counts:
        raise NotAList(
            f"{table.name} names no image files. Each row needs a path and a label, "
            "such as: photos/tom.jpg,cat"
        )
    path_at = counts.most_common(1)[0][0]
    start = next(i for i, (_, cells) in enumerate(rows) if is_image_name(_cell(cells, path_at)))
    above, rows = [cells for _, cells in rows[:start]], rows[start:]
    label_at, split_at, width = _columns(table, above, rows, path_at)

    locate = _in_archive(tree, key) if tree.packed else _on_disk(Path(table.name).parent)
    splits: dict[int, list[Item]] = defaultdict(list)
    incomplete, found = [], 0
    for line, cells in rows:
        path, label = _cell(cells, path_at).replace("\\", "/"), class_name(_cell(cells, label_at))
        if any(cells[width:]) or any("\n" in text or "\r" in text for text in (path, label)):
            raise InputError(
                f"{table.name}, line {line}: the cells do not match the columns. "
                "Check its quotes, and quote any cell that contains the separator."
            )
        file = locate(path) if path and label else None
        if file is None and not (label and is_image_name(path)):
            incomplete.append(line)
            continue
        found += file is not None
        rank = split_rank(_cell(cells, split_at) or "train")
        if rank is None:
            raise InputError(
                f"{table.name}, line {line}: the split is {_cell(cells, split_at)!r}. "
                "Use train, test or val."
            )
        # A missing file stays in the list, to be skipped and named like a damaged one.
        splits[rank].append(file_item(file or DiskFile.at(Path(table.name).parent / path), label))
    if not found:
        raise InputError(
            f"None of the images in {table.name} was found, such as "
            f"{_cell(rows[0][1], path_at)!r}. Paths start from the list's own folder."
        )
    warnings = []
    if incomplete:
        warnings.append(
            f"Ignored lines of {table.name} with no image or label: {some(incomplete)}."
        )
    return gather(splits[0], choose_held_out(splits, warnings), warnings=warnings)


def _cell(cells: list[str], index: int | None) -> str:
    return cells[index] if index is not None and index < len(cells) else ""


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
    usual_width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    return label_at, split_at, max(len(header), usual_width, label_at + 1, path_at + 1)


def _fold(name: str) -> str:
    return nfc(name).casefold()


def _on_disk(folder: Path) -> Callable[[str], File | None]:
    """Lists written on Windows or macOS may differ from the files in case and Unicode form."""

    @cache
    def names_in(parent: Path) -> dict[str, str]:
        return {_fold(name): name for name in sorted(os.listdir(parent))}  # noqa: PTH208

    def find(base: Path, path: Path) -> Path | None:
        try:
            for part in path.parts if not (base / path).exists() else (str(path),):
                base /= part if (base / part).exists() else names_in(base)[_fold(part)]
        except (OSError, KeyError, ValueError):
            return None
        return base if base.is_file() else None

    def locate(text: str) -> File | None:
        path = Path(text).expanduser() if text.startswith("~/") else Path(text)
        found = find(folder, path) or find(folder, "images" / path) or find(Path(), path)
        return DiskFile.at(found) if found else None

    return locate


def _in_archive(tree: Tree, table: str) -> Callable[[str], File | None]:
    folded = {_fold(key): file for key, file in tree.files.items()}

    def locate(text: str) -> File | None:
        for below in ("", "images"):
            key = posixpath.normpath(posixpath.join(posixpath.dirname(table), below, text))
            if file := tree.files.get(key) or folded.get(_fold(key)):
                return file
        return None

    return locate
