"""A list's file to rows of cells."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from everlearn.core.errors import InputError
from everlearn.data.frames.video import is_media_name
from everlearn.data.prediction_csv import without_apostrophe
from everlearn.data.readers.files import File, read_text, unreadable

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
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
    text = read_text(file, warnings).replace("\0", "")
    try:
        if re.match(r'\s*(\[\s*)?\{\s*"', text):
            return _json_rows(file, text, sample)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        separator = _separator(text[:_SAMPLE])
        if sample:
            return _csv_rows(text[:_SAMPLE], separator)
        *rows, (line, last) = _csv_rows(f"{text}\n{_END}", separator)
    except InputError:
        raise
    except (csv.Error, ValueError, RecursionError) as error:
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


def _json_rows(file: File, text: str, sample: bool) -> list[Row]:
    """One record for each line, or an array of records. Their keys make the header.

    A single object may also give each image's label under its path.
    """
    records: Iterator[tuple[int, Any]]
    if text.lstrip().startswith("["):
        records = enumerate(json.loads(text), 1)
    elif is_media_name(text.split('"', 2)[1]):
        pairs = json.loads(text).items()
        records = enumerate(({"path": path, "label": label} for path, label in pairs), 1)
    elif re.match(r"\s*\{\s*\n", text):
        raise InputError(f"{file.name} is one JSON object. A list needs one for each image.")
    else:
        lines = enumerate(islice(io.StringIO(text, newline=None), 1000 if sample else None), 1)
        records = ((number, json.loads(line)) for number, line in lines if line.strip())
    columns: dict[str, int] = {}
    rows = []
    for number, record in records:
        if not isinstance(record, dict):
            raise ValueError(f"entry {number} is not an object")
        found = {columns.setdefault(k, len(columns)): _text(v) for k, v in _flat(record).items()}
        if len(columns) > 256:
            raise InputError(f"{file.name} is over the limit of 256 keys for a list in JSON.")
        rows.append((number, [found.get(index, "") for index in range(len(columns))]))
    return [(0, list(columns)), *rows]


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """Label Studio's full export nests the image and its class."""
    if not isinstance(record.get("data"), dict) or "annotations" not in record:
        return record
    try:
        results = [
            r
            for each in record["annotations"]
            if not each.get("was_cancelled")
            for r in each["result"]
        ]
        choices = {choice for result in results for choice in result["value"].get("choices", ())}
    except (TypeError, KeyError, AttributeError):
        raise ValueError("its annotations are not in Label Studio's form") from None
    return {**record["data"], "label": sorted(map(str, choices))}


def _text(value: Any) -> str:
    while isinstance(value, list | dict) and len(value) < 2:
        value = next(iter(value.values() if isinstance(value, dict) else value), None)
    if isinstance(value, str):
        return value.replace("\0", "").encode("utf-8", "backslashreplace").decode()
    return "" if value is None or value != value else json.dumps(value, ensure_ascii=False)
