"""One measure against another: stability and plasticity, accuracy and cost."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from everlearn.reports.comparison import Protocol, Row, Stat
from everlearn.reports.plots import style
from everlearn.reports.tables import metric_prefix

_PLASTICITY = "Plasticity: learning accuracy, LA (%)"
_STABILITY = "Stability: forgetting, FM (%, reversed)"
_LEAST_SPAN = 4  # points of accuracy, so that noise does not fill the plot
_COSTS = {"train_flops": ("Training FLOPs", ""), "state_bytes": ("Weights and memory", "B")}

Pair = tuple[Row, Stat, Stat]


def pairs(rows: Sequence[Row], x: str, y: str) -> list[Pair]:
    """The rows that have both measures. A cost of zero was not measured."""
    stats = ((row, row.stat(x), row.stat(y)) for row in rows)
    return [(row, a, b) for row, a, b in stats if a and b and (x not in _COSTS or a.mean > 0)]


def draw_stability(points: Sequence[Pair]) -> Figure:
    figure, axes = _scatter(points)
    axes.set(xlabel=_PLASTICITY, ylabel=_STABILITY)
    axes.invert_yaxis()
    return figure


def draw_cost(points: Sequence[Pair], cost: str) -> Figure:
    figure, axes = _scatter(points)
    title, unit = _COSTS[cost]
    costs = [spent.mean for _, spent, _ in points]
    margin = max(1.6, math.sqrt(10 * min(costs) / max(costs)))  # at least a decade in all
    low, high = min(costs) / margin, max(costs) * margin
    if len(best := frontier(points)) > 1:
        axes.step(*zip(*best, strict=True), where="post", color=style.MUTED, lw=0.8, ls="--")
    axes.set(xscale="log", xlim=(low, high), xlabel=title, ylabel="Final accuracy, ACC (%)")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 200 else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: metric_prefix(value, unit)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return figure


def frontier(points: Sequence[Pair]) -> list[tuple[float, float]]:
    """The points that nothing cheaper beats."""
    best: list[tuple[float, float]] = []
    for _, cost, score in sorted(points, key=lambda point: (point[1].mean, -point[2].mean)):
        if not best or score.mean > best[-1][1]:
            best.append((cost.mean, score.mean))
    return best


def online_and_offline(protocols: Sequence[Protocol]) -> list[tuple[Protocol, Pair, Pair]]:
    """Each offline row after its online twin, with LA and FM. Twins share all but the epochs."""

    def others(protocol: Protocol) -> dict[str, object]:
        return {key: value for key, value in protocol.settings.items() if key != "scenario.epochs"}

    twins = []
    for online in (p for p in protocols if p.settings.get("scenario.epochs") == 1):
        for offline in (p for p in protocols if p is not online and others(p) == others(online)):
            twins += [
                (offline, once, often)
                for once in pairs(online.rows, "la", "fm")
                for often in pairs(offline.rows, "la", "fm")
                if _same_but_updates(once[0], often[0])
            ]
    return twins


def draw_online_and_offline(twins: Sequence[tuple[Protocol, Pair, Pair]]) -> Figure:
    """MuFAN's Figure 1."""
    figure = Figure(figsize=(2.1 * style.WIDTH, max(3.2, 0.65 * len(twins) + 1)))
    learning, forgetting, both = figure.subplots(1, 3, width_ratios=(1, 1, 1.5))
    names = []
    for place, (protocol, *sides) in enumerate(twins):
        names.append(f"{place + 1}  {_twin_name(protocol, sides[0][0], sides[1][0])}")
        both.plot(*zip(*((la.mean, fm.mean) for _, la, fm in sides), strict=True), c=style.GRID)
        for side, (_, la, fm) in enumerate(sides):
            shade, at = style.COLOURS[side], place + 0.36 * side - 0.18
            for axes, stat in ((learning, la), (forgetting, fm)):
                bar = axes.barh(at, stat.mean, 0.34, xerr=stat.std, color=shade, ecolor=style.INK)
                axes.bar_label(bar, fmt="%.1f", padding=3, size=8)
            both.plot(la.mean, fm.mean, "o", color=shade, ms=12)
            both.text(la.mean, fm.mean, str(place + 1), c="w", size=7, ha="center", va="center")
    for axes, title in (
        (learning, "Learning accuracy, LA (%)"),
        (forgetting, "Forgetting, FM (%)"),
    ):
        axes.set_yticks(range(len(twins)), names if axes is learning else [""] * len(twins))
        axes.set(xlabel=title, xmargin=0.22)
        axes.invert_yaxis()
    both.set(xlabel=_PLASTICITY, ylabel=_STABILITY, xmargin=0.12, ymargin=0.12)
    both.invert_yaxis()
    handles = [Line2D([], [], marker="o", ls="", color=shade) for shade in style.COLOURS[:2]]
    style.legend_below(figure, handles, ["Online: one pass", "Offline: several epochs"])
    return figure


def _twin_name(offline: Protocol, once: Row, often: Row) -> str:
    data, epochs = offline.settings["data.source"], offline.settings["scenario.epochs"]
    lines = [style.plain(str(data), 32), style.row_label(once, 32), f"1 against {epochs} epochs"]
    if once.name != often.name:
        lines[0] += f", {style.plain(once.runs[0].method, 20)}"
        lines[1] += f" against {style.plain(often.name, 20)}"
    return "\n".join(lines)


def _same_but_updates(first: Row, second: Row) -> bool:
    """An offline run may trade updates on each batch for its epochs."""
    return {**first.settings, "method.updates": 0} == {**second.settings, "method.updates": 0}


def _scatter(points: Sequence[Pair]) -> tuple[Figure, Axes]:
    figure, axes = style.one_panel()
    for row, x, y in points:
        line = style.line_style(row)
        line.update(linestyle="-", linewidth=1, alpha=0.6)
        if x.std:
            axes.plot([x.mean - x.std, x.mean + x.std], [y.mean] * 2, **line)
        if y.std:
            axes.plot([x.mean] * 2, [y.mean - y.std, y.mean + y.std], **line)
        style.mark(axes, row, x.mean, y.mean)
    axes.margins(0.08)
    low, high = axes.get_ylim()
    spare = max(0, _LEAST_SPAN - (high - low)) / 2
    axes.set_ylim(low - spare, high + spare)
    return figure, axes
