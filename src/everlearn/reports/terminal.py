"""Tables and text for a terminal. Nothing in them is read as markup."""

from collections.abc import Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from everlearn.core.text import printable

_NAME_WIDTH = 20  # longer names in the first column fold before a column is dropped


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], numbers_from: int | None = None
) -> None:
    """Columns from `numbers_from` on are aligned to the right, and are never folded."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        numeric = numbers_from is not None and index >= numbers_from
        justify: JustifyMethod = "right" if numeric else "left"
        table.add_column(Text(printable(title)), justify=justify, overflow="fold", no_wrap=numeric)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    _console().print(table)


def columns_that_fit(header: Sequence[str], rows: Sequence[Sequence[str]], at_least: int) -> int:
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    widths[0] = min(widths[0], _NAME_WIDTH)
    room = _console().width
    while len(widths) > at_least and sum(widths) + 2 * (len(widths) - 1) > room:
        widths.pop()
    return len(widths)


def print_text(text: str, bold: bool = False) -> None:
    _console().print(Text(printable(text), style="bold" if bold else ""))


def _console() -> Console:
    console = Console()
    return console if console.is_terminal else Console(width=1000)  # a pipe gets one line a row
