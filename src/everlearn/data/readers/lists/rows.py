"""A list's file to rows of cells."""

import csv
import io
import re

from everlearn.core.errors import InputError
from everlearn.data.frames.video import is_media_name
from everlearn.data.prediction_csv import without_apostrophe
from everlearn.data.readers.files import File, read_text, unreadable
from everlearn.data.readers.lists import records

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".xml", ".parquet")
MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 20_000

_SAMPLE = 2**18  # characters
_END = "\x01end"
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")

Row = tuple[int, list[str]]  # line number and cells, as they were written


def read_rows(file: File, warnings: list[str], sample: bool = False) -> list[Row]:
    """The rows that are not empty. A `sample` is only the first of them."""
    if file.size > MAX_BYTES:
        raise InputError(f"{file.name} is over the limit of {MAX_BYTES >> 20} MiB for a list.")
    if file.name.lower().endswith(".parquet"):
        from everlearn.data.readers.parquet import records_of

        return records.as_rows(file, enumerate(records_of(file), 1))
    text = read_text(file, warnings).replace("\0", "")
    try:
        if re.match(r'\s*(\[\s*)?\{\s*"', text):
            return records.as_rows(file, records.from_json(file, text, sample))
        if file.name.lower().endswith(".xml"):
            return records.as_rows(file, records.from_cvat(file, text))
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        separator = _separator(text[:_SAMPLE])
        if sample:
            return _csv_rows(text[:_SAMPLE], separator)
        *rows, (line, last) = _csv_rows(f"{text}\n{_END}", separator)
    except InputError:
        raise
    except (csv.Error, ValueError, TypeError, SyntaxError, RecursionError) as error:
        raise unreadable(file, error) from error
    if last != [_END]:
        raise InputError(f"{file.name}, line {line}: a cell never ends. Check its quotes.")
    return _with_whole_paths(rows) if separator == " " else rows


def clean(cell: str) -> str:
    cell = cell.strip()
    return "" if _SPREADSHEET_ERROR.fullmatch(cell) else without_apostrophe(cell)


def cell_at(cells: list[str], index: int | None) -> str:
    return clean(cells[index]) if index is not None and index < len(cells) else ""


def whole_number(cell: str) -> int | None:
    """Also as programs write one: 3.0, 3,00 or 3.0E+00."""
    if not re.fullmatch(r"-?\d{1,15}([.,]0{1,2}|(\.\d+)?[eE]\+\d\d)?", cell):
        return None
    number = float(cell.replace(",", "."))
    return int(number) if number.is_integer() else None


def _separator(text: str) -> str:
    """The one that sets most image names apart, or else the one that divides most rows."""

    def fit(separator: str) -> tuple[int, int]:
        rows = [cells for _, cells in _csv_rows(text, separator)[:1000] if len(cells) > 1]
        return sum(any(is_media_name(clean(cell)) for cell in cells) for cells in rows), len(rows)

    best = max("\t;,|", key=fit)
    return " " if not fit(best)[1] and re.search(r"(?mi)^\S+\.[a-z]{3,4} \S+\s*$", text) else best


def _csv_rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != " "
    )
    rows, line = [], 1
    for cells in reader:
        if any(map(clean, cells)):
            rows.append((line, cells[:MAX_COLUMNS]))
        line = reader.line_num + 1
    return rows


def _with_whole_paths(rows: list[Row]) -> list[Row]:
    """Where spaces divide the cells and the path comes first, it runs up to its file ending."""
    ends = (next((i for i, c in enumerate(cells) if is_media_name(c)), 0) + 1 for _, cells in rows)
    return [
        (line, [" ".join(cells[:end]), *cells[end:]])
        for (line, cells), end in zip(rows, ends, strict=True)
    ]
