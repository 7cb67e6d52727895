"""Predictions as CSV that is safe in a spreadsheet, and whose corrections `learn` reads back."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from everlearn.core.text import printable, spreadsheet_text

HEADER = ["path", "label", "confidence", "familiarity"]
# Also at the separators of other locales, where the rest of the cell could become a formula.
_NEEDS_QUOTES = re.compile(r"[;\t\r]")


def write_predictions(predictions: Iterable[Any], stream: IO[str]) -> None:
    """Write each prediction as soon as it comes."""

    def rows() -> Iterator[Sequence[object]]:
        for number, each in enumerate(predictions):
            row = {name: getattr(each, name) for name in HEADER}
            for rank, guess in enumerate(each.top, 1):
                row |= {f"top{rank}": guess.label, f"top{rank}_confidence": guess.confidence}
            if getattr(each, "anomaly", None) is not None:
                row |= {"anomaly": each.anomaly, "defective": each.defective}
            row["predicted"] = each.label  # so that `learn` can tell which labels were changed
            if not number:
                yield list(row)
            yield list(row.values())

    write_rows(rows(), stream)


def write_rows(rows: Iterable[Sequence[object]], stream: IO[str]) -> None:
    on_terminal = stream.isatty()
    if not on_terminal and hasattr(stream, "reconfigure"):
        # Windows would use its local code page, and change the line ends inside names.
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.4f}"
        text = "" if value is None else str(value)
        text = printable(text) if on_terminal else text
        return spreadsheet_text(text.encode("utf-8", "backslashreplace").decode())

    plain = csv.writer(stream, lineterminator="\n")
    quoting_all = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        cells = [cell(value) for value in row]
        writer = quoting_all if any(map(_NEEDS_QUOTES.search, cells)) else plain
        writer.writerow(cells)
        stream.flush()


def is_header(headings: Sequence[str]) -> bool:
    return set(HEADER) <= set(headings) and ("predicted" in headings or "top1" in headings)


def without_apostrophe(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and spreadsheet_text(cell[1:]) == cell else cell


def restore_bytes(path: str) -> str:
    """A file name that was not valid UTF-8, from the escapes that stand for its bytes."""
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), path)
