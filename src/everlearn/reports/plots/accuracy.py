"""Accuracy as the stream goes by: on average, task by task, and as a matrix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from everlearn.experiments.metrics import mean
from everlearn.reports.comparison import Row, Stat, summarise
from everlearn.reports.plots import style
from everlearn.reports.runs import Run, StoredPoint

_MOST_BANDS = 8  # more would hide one another
_LANES = 5


def stream_curve(row: Row, first_task: int) -> dict[int, Stat]:
    """By images shown: accuracy on the tasks so far, where every seed was evaluated."""
    curves = [
        {point.images: _so_far(point, run, first_task) for point in run.curve} for run in row.runs
    ]
    if len({len(curve) for curve in curves}) == 1:
        # With shuffled classes of unequal size, each seed ends its tasks at another image.
        ends = {tuple(point.ends_task for point in run.curve) for run in row.runs}
        if len(ends) == 1:
            places = [round(np.mean(images)) for images in zip(*curves, strict=True)]
            curves = [dict(zip(places, curve.values(), strict=True)) for curve in curves]
    shared = sorted(set.intersection(*map(set, curves)))
    stats = {images: summarise(curve[images] for curve in curves) for images in shared}
    return {images: stat for images, stat in stats.items() if stat}


def _so_far(point: StoredPoint, run: Run, first_task: int) -> float | None:
    pooled = run.settings.get("scenario.name") == "si-blurry"
    return point.overall if pooled else mean(point.accuracy[first_task:])


def mean_matrix(row: Row) -> np.ndarray:
    """The accuracy matrix over seeds, square, with NaN where there is no value."""
    tasks = len(row.runs[0].tasks)
    matrix = np.full((tasks, tasks), np.nan)
    for after, task in zip(*np.tril_indices(tasks), strict=True):
        matrix[after, task] = mean(run.accuracy_matrix[after][task] for run in row.runs)
    return matrix


def draw_stream(rows: Sequence[Row], first_task: int) -> Figure:
    figure, axes = style.one_panel()
    ends = []
    for row in rows:
        if not (curve := stream_curve(row, first_task)):
            continue
        images = list(curve)
        means, spreads = np.array([(stat.mean, stat.std or 0) for stat in curve.values()]).T
        line = style.line_style(row)
        axes.plot(images, means, **line)
        if len(rows) <= _MOST_BANDS and spreads.any():
            band = (means - spreads).clip(0), (means + spreads).clip(max=100)
            axes.fill_between(images, *band, color=line["color"], alpha=0.14, lw=0, gid=line["gid"])
        ends.append((row, images[-1], means[-1]))
    _mark_ends(axes, ends)
    axes.set(xlabel="Images shown", ylabel="Accuracy on the tasks so far (%)")
    last = max(images for _, images, _ in ends)
    ticks = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]).tick_values(0, last)
    axes.set_xticks([tick for tick in ticks if 0 <= tick <= last])
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return figure


def _mark_ends(axes: Axes, ends: Sequence[tuple[Row, int, float]]) -> None:
    """A mark that would hide an earlier one moves to the right."""
    width, height = 0.05 * axes.get_xlim()[1], 0.058 * np.ptp(axes.get_ylim())
    placed: list[tuple[int, float]] = []
    for row, images, score in ends:
        taken = {lane for lane, other in placed if abs(other - score) < height}
        lane = min(set(range(_LANES)) - taken, default=len(placed) % _LANES)
        placed.append((lane, score))
        style.mark(axes, row, images + lane * width, score)


def draw_forgetting(rows: Sequence[Row], columns: int) -> Figure:
    figure, panels = style.panels(
        len(rows), columns, 1.9 if len(rows) > columns else 2.7, sharey=True
    )
    tasks = rows[0].runs[0].task_names
    after = np.arange(1, len(tasks) + 1)
    for place, (axes, row) in enumerate(zip(panels, rows, strict=True)):
        for task, scores in enumerate(mean_matrix(row).T):
            shade = style.task_colour(task, len(tasks))
            axes.plot(after, scores, color=shade, marker="o", ms=3.5, lw=1.4, clip_on=False)
        score = f": {acc.mean:.1f}%" if (acc := row.stat("acc")) else ""
        axes.set(title=style.row_label(row, 20) + score, ylim=(0, 100))
        axes.set(xlim=(0.7, len(tasks) + 0.3), ylabel="" if place % columns else "Accuracy (%)")
        axes.set_xlabel("Tasks learned" if place >= len(rows) - columns else "")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.grid(axis="y")
    same_order = all(run.task_names == tasks for row in rows for run in row.runs)
    labels = [
        f"Task {task}" + f": {style.plain(', '.join(names), 22)}" * same_order
        for task, names in enumerate(tasks, 1)
    ]
    style.legend_below(figure, panels[0].lines, labels)
    return figure


def draw_matrices(rows: Sequence[Row]) -> Figure:
    figure, panels = style.panels(len(rows), 4, 2.4)
    for axes, row in zip(panels, rows, strict=True):
        matrix = mean_matrix(row)
        edges = np.arange(len(matrix) + 1) + 0.5
        mesh = axes.pcolormesh(edges, edges, matrix, cmap=style.HEAT, vmin=0, vmax=100)
        if len(matrix) <= 6:
            for after, task in np.argwhere(~np.isnan(matrix)):
                score = matrix[after, task]
                ink = "white" if score > 75 else style.INK
                axes.text(task + 1, after + 1, f"{score:.0f}", c=ink, ha="center", va="center")
        axes.set(title=style.row_label(row, 26), xlabel="On task", ylabel="After task")
        axes.invert_yaxis()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    figure.colorbar(mesh, ax=panels[:4], label="Accuracy (%)", shrink=0.8)
    return figure
