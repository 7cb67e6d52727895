"""Each row's class: from a label column, or from one column for each class."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable

from everlearn.core.errors import InputError
from everlearn.data.items import class_name, some
from everlearn.data.readers.columns import HOW_TO_NAME, heading, truth
from everlearn.data.readers.files import base_name
from everlearn.data.readers.lists.rows import cell_at, clean, whole_number
from everlearn.data.readers.lists.table import Table

ROBOFLOW = "_classes.csv"

# How R, pandas and databases write a missing value. Each is also some real class's name.
_GAP_WORDS = ("NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NULL", "null", "inf", "Infinity", "\\N")
_SEVERAL_LABELS = re.compile(r"""\[.+,.+\]|\{\s*["'].*["']\s*:.*\}""")
_LIST_OF_ONE = re.compile(r"""\[(["'])(.+)\1\]""")  # as pandas writes it
_ROW_NUMBERS = ("", "unnamed:_0")  # the headings that pandas and R give them
_LETTER = r"[^\W\d_]"
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,\s'’]\d{3})+")

LabelOf = Callable[[int, list[str]], str]  # from a line's number and cells to its class


class NoLabels(InputError):
    """The list names images, and nothing else."""


def find_labels(
    table: Table, at: int | None, taken: set[int | None], warnings: list[str]
) -> LabelOf:
    """From the column `at`, or else from those that are not `taken`."""
    if at is None:
        used = {i for _, cells in table.rows for i, cell in enumerate(cells) if clean(cell)}
        if _starts_with_row_numbers(table):
            used.discard(0)
        others = sorted(used - taken)
        if not others:
            raise NoLabels(f"Cannot tell which column of {table.name} is the label: it has none.")
        if len(others) > 1:
            return one_hot(table, others)
        at = others[0]
        if len(table.rows) >= 10 and len(table.values(at)) == len(table.rows):
            warnings.append(
                f"Each row of {table.name} has a class of its own, from the column "
                f"{cell_at(table.header, at) or at + 1!r}. Is that a label?"
            )
    cells = table.values(at)
    if not any(cells):
        raise NoLabels(f"The label column of {table.name} is empty.")
    if table.is_of_predictions:  # these are class names already
        return lambda line, row: class_name(cell_at(row, at))
    _refuse_unclear(table, at, cells)
    if joined := sorted(cell for cell in cells if _joins(cell, cells)):  # such as "hot dog"
        warnings.append(
            f"These labels in {table.name} look like several labels, and were each taken for "
            f"one class: {some(joined, 3)}."
        )
    # In a column of whole numbers, 3.0 is the class 3. Leading zeros are kept.
    numbers = {cell: whole_number(cell) for cell in cells if not re.fullmatch("[0-9]*", cell)}
    numbers = {} if None in numbers.values() else numbers
    lists = {cell: match[2] for cell in cells if (match := _LIST_OF_ONE.fullmatch(cell))}
    names = {cell: class_name(numbers.get(cell, lists.get(cell, cell))) for cell in cells}
    usual = _usual_spellings([names[cell_at(row, at)] for _, row in table.rows])
    if usual:
        changes = [f"{rare!r} as {name!r}" for rare, name in usual.items()]
        warnings.append(f"Read labels in {table.name} in their usual spelling: {some(changes, 3)}.")
    names = {cell: usual.get(name, name) for cell, name in names.items()}
    return lambda line, row: names[cell_at(row, at)]


def _refuse_unclear(table: Table, at: int, cells: set[str]) -> None:
    has_zero = bool({"0", "0.0"} & cells)
    rest = [cell for cell in cells if cell and not _THOUSANDS.fullmatch(cell)]
    are_numbers = bool(rest) and all(map(str.isdecimal, rest))

    def doubt(cell: str) -> str | None:
        if _SEVERAL_LABELS.fullmatch(cell) or (re.search("[|;,]", cell) and _joins(cell, cells)):
            return "gives an image several labels. Keep one"
        if cell in _GAP_WORDS or (has_zero and cell in ("-1", "-1.0")):
            return "could be a class or mean that there is none. Empty it, or rename the class"
        if are_numbers and _THOUSANDS.fullmatch(cell):
            return "could be a fraction or thousands. Write it without a separator"
        return None

    doubts = {cell: reason for cell in cells if (reason := doubt(cell))}
    for line, row in table.rows:
        if (cell := cell_at(row, at)) in doubts:
            raise InputError(f"{table.name}, line {line}: {cell!r:.80} {doubts[cell]}.")


def _usual_spellings(labels: list[str]) -> dict[str, str]:
    """People type `Cat` beside `cat`. Other look-alikes stay apart, and are reported later."""
    counts = Counter(labels)

    def rank(name: str) -> tuple[int, bool, bool]:
        return counts[name], name == unicodedata.normalize("NFKC", name).rstrip("."), name.islower()

    groups = defaultdict(list)
    for name in counts:
        groups[_without_slips(name)].append(name)
    usual: dict[str, str] = {}
    for group in groups.values():
        commonest = max(group, key=rank)
        usual |= {name: commonest for name in group if name != commonest}
    return usual


def _without_slips(name: str) -> str:
    """Signs stay, as in `angle_-30`, and so does the case of `letter_A`, `5 mW` and `AaBb`."""

    def plain(match: re.Match[str]) -> str:
        word = match[0]
        is_ordinary = word.islower() or word.isupper() or word.istitle()
        return unicodedata.normalize("NFKC", word).lower() if is_ordinary else word

    name = re.sub(f"{_LETTER}{{3,}}", plain, name)
    name = re.sub(rf"(?<={_LETTER}{{3}})\.$", "", name)
    return re.sub(rf"(?<=[^\W_])[\s_]+(?=[^\W_])|(?<={_LETTER})-(?={_LETTER})", " ", name)


def _starts_with_row_numbers(table: Table) -> bool:
    if not table.header or heading(table.header[0]) not in _ROW_NUMBERS:
        return False
    cells = table.values(0)
    return len(cells) == len(table.rows) and all(map(str.isdecimal, cells))


def _joins(label: str, labels: set[str]) -> bool:
    """Whether it consists of other labels, as `scab rust` does beside `scab` and `rust`."""
    parts = set(re.split(r"\s*[|;,]\s*|\s+", label))
    return len(parts) > 1 and parts <= labels


def _mark(cell: str) -> bool | None:
    return truth(str(number) if (number := whole_number(cell)) is not None else cell)


def is_one_hot(table: Table) -> bool:
    """Roboflow's file, or one whose every row is a path, a single 1 and some zeros."""
    if base_name(table.name.replace("\\", "/")) == ROBOFLOW:
        return bool(table.header)
    if len(table.header) < 3 or any(heading(cell).startswith("is_") for cell in table.header):
        return False
    pattern = ["0"] * (len(table.header) - 2) + ["1"]
    return all(
        sorted(clean(cell) for i, cell in enumerate(cells) if i != table.path_at) == pattern
        for _, cells in table.rows
    )


def marked_columns(table: Table) -> list[int]:
    """Without the path, and without any column of remarks."""
    titled = (at for at, title in enumerate(table.header) if title and at != table.path_at)
    return [at for at in titled if {"0", "1"} & {str(whole_number(c)) for c in table.values(at)}]


def one_hot(table: Table, columns: list[int]) -> LabelOf:
    """One column for each class, with a 1 in the rows that have it."""
    titles = {index: cell_at(table.header, index) for index in columns}
    cells = {clean(cell) for _, row in table.rows for i, cell in enumerate(row) if i in titles}
    if len(set(titles.values()) - {""}) < len(titles) or None in map(_mark, cells):
        shown = [title or f"column {index + 1}" for index, title in titles.items()]
        raise InputError(
            f"Cannot tell which column of {table.name} is the label: {some(shown)}. "
            + HOW_TO_NAME.format("label")
        )
    marks = {cell for cell in cells if _mark(cell)}
    titles = {index: title for index, title in titles.items() if title.lower() != "unlabeled"}

    def label(line: int, row: list[str]) -> str:
        marked = [titles[i] for i, cell in enumerate(row) if i in titles and clean(cell) in marks]
        if len(marked) > 1:
            raise InputError(
                f"{table.name}, line {line}: the image has several labels: {some(marked)}. "
                "Keep one, or choose a column with --column label=NAME."
            )
        return class_name(marked[0]) if marked else ""

    return label
