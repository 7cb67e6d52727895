"""The look that all plots share, and how a row is told apart in them."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from everlearn.core.text import printable
from everlearn.reports.comparison import Row

# The page swaps these three for its own, so that plots follow a dark theme.
INK, MUTED, GRID = "#1d2530", "#66707d", "#e3e7ec"
COLOURS = (
    *("#2f6fdb", "#e0690f", "#1a9463", "#cf3b5a", "#8657d4"),
    *("#0e93a8", "#a8820a", "#cc4fb0", "#6e8c1c", "#8d6a58"),
)
HEAT = LinearSegmentedColormap.from_list("heat", [to_rgba(COLOURS[0], a) for a in (0.04, 1)])
WIDTH = 4.8
"""Inches. At this width the text is still legible on a phone."""
_DASHES = ("-", "--", ":")

_STYLE = {
    "font.size": 9.5,
    "text.parse_math": False,  # a class may be called $5-$10
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": GRID,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",  # text stays text, in the reader's fonts
    "svg.hashsalt": "everlearn",
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
}


def styled() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", _STYLE])


def plain(text: str, longest: int = 40) -> str:
    text = printable(text).replace("\ufffe", "").replace("\uffff", "")  # XML forbids these
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def colour(row: Row) -> str:
    return COLOURS[(row.rank - 1) % len(COLOURS)]


def task_colour(task: int, tasks: int) -> str:
    if tasks <= len(COLOURS):
        return COLOURS[task]
    return to_hex(colormaps["turbo"](0.05 + 0.9 * task / (tasks - 1)))


def line_style(row: Row) -> dict[str, Any]:
    dashes = _DASHES[(row.rank - 1) // len(COLOURS) % len(_DASHES)]
    return {"color": colour(row), "linestyle": dashes, "linewidth": 1.5, "gid": f"row-{row.rank}"}


def mark(axes: Axes, row: Row, x: float, y: float) -> None:
    """The row's rank in a disc, or in a square if its encoder is pre-trained."""
    shared: dict[str, Any] = {"gid": f"row-{row.rank}", "clip_on": False, "in_layout": False}
    above = 4 + 1 / row.rank  # the better row lies on top
    axes.plot(x, y, **_marker(row), markersize=12, zorder=above, **shared)
    text: dict[str, Any] = {"color": "white", "size": 7, "weight": "bold", "ha": "center"}
    axes.text(x, y, str(row.rank), va="center_baseline", zorder=above + 1e-6, **text, **shared)


def one_panel() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, 3.5))
    axes = figure.subplots()
    axes.grid()
    return figure, axes


def panels(count: int, columns: int, height: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    lines = math.ceil(count / columns)
    figure = Figure(figsize=(max(WIDTH, WIDTH / 2 * columns), height * lines + 0.2))
    grid = list(figure.subplots(lines, columns, squeeze=False, **sharing).flat)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def legend_below(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Grow the figure by the legend's height, so that the plot keeps its own."""
    width, height = figure.get_size_inches()
    columns = max(1, min(len(labels), int(width / (0.6 + 0.07 * max(map(len, labels))))))
    figure.set_size_inches(width, height + 0.19 * math.ceil(len(labels) / columns) + 0.1)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.2)


def legend_of_rows(figure: Figure, rows: Sequence[Row]) -> None:
    handles = [Line2D([], [], **_marker(row), linestyle="") for row in rows]
    labels = [f"{row.rank}  {row_label(row, 60)}" for row in rows]
    legend_below(figure, handles, labels)


def row_label(row: Row, longest: int) -> str:
    """Shortened, but never without its mark."""
    return plain(row.name, longest) + row.label.removeprefix(row.name)


def _marker(row: Row) -> dict[str, Any]:
    return {"marker": "s" if row.encoder else "o", "color": colour(row), "markeredgewidth": 0}
