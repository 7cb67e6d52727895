"""Predictions as CSV that is safe in a spreadsheet, and that `learn` reads back unchanged."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from everlearn.core.text import printable

HEADER = ["path", "label", "confidence", "familiarity"]
# A spreadsheet would run or trim these, or take them for one of its error values.
_NEEDS_APOSTROPHE = re.compile(r"'*[=+\-@#\s]")
# Also at the separators of other locales, where the rest of the cell could become a formula.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_predictions(predictions: Iterable[Any], stream: IO[str]) -> None:
    """Write each prediction as soon as it comes."""

    def rows() -> Iterator[Sequence[object]]:
        for number, each in enumerate(predictions):
            if not number:
                ranks = range(1, len(each.top) + 1)
                yield HEADER + [f"top{rank}{end}" for rank in ranks for end in ("", "_confidence")]
            guesses = [cell for guess in each.top for cell in (guess.label, guess.confidence)]
            yield [each.path, each.label, each.confidence, each.familiarity, *guesses]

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
        return _cell(printable(text) if on_terminal else text)

    for row in rows:
        stream.write(",".join(map(cell, row)) + "\n")
        stream.flush()


def is_header(headings: Sequence[str]) -> bool:
    return {*HEADER, "top1"} <= set(headings)


def without_apostrophe(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_APOSTROPHE.match(cell) else cell


def restore_bytes(path: str) -> str:
    """A file name that was not valid UTF-8, from the escapes that stand for its bytes."""
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), path)


def _cell(text: str) -> str:
    text = text.encode("utf-8", "backslashreplace").decode()
    text = f"'{text}" if _NEEDS_APOSTROPHE.match(text) else text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
