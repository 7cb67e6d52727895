"""Which plots a report has. Each is drawn only when it is asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.reports.comparison import Comparison, Protocol, Row
from everlearn.reports.plots import accuracy, routing, tradeoffs
from everlearn.reports.runs import Run

MOST_ROWS = 30
_MOST_PANELS = 6
_MOST_TWINS = 12


@dataclass(frozen=True)
class Plot:
    name: str
    """For its file."""
    title: str
    caption: str
    draw: Callable[[], Figure | None]
    legend: Sequence[Row] = ()
    """The rows that it shows only by their rank."""


def across_protocols(comparison: Comparison) -> Iterator[Plot]:
    if twins := tradeoffs.online_and_offline(comparison.protocols):
        yield Plot(
            "online-offline",
            "Online against offline",
            "The same method on the same data, in one pass and in several epochs a task."
            + f" The first {_MOST_TWINS} of {len(twins)} pairs." * (len(twins) > _MOST_TWINS),
            partial(tradeoffs.draw_online_and_offline, twins[:_MOST_TWINS]),
        )


def comparisons(protocol: Protocol) -> Iterator[Plot]:
    rows, first_task = protocol.rows[:MOST_ROWS], protocol.first_scored_task
    if curves := [row for row in rows if accuracy.stream_curve(row, first_task)]:
        yield Plot(
            "stream",
            "Accuracy along the stream",
            "The mean over the tasks met so far. Any band spans ± one standard deviation.",
            partial(accuracy.draw_stream, rows, first_task),
            curves,
        )
    if len(points := tradeoffs.pairs(rows, "la", "fm")) > 1:
        yield Plot(
            "stability",
            "Stability against plasticity",
            "Further right learns more; higher up forgets less.",
            partial(tradeoffs.draw_stability, points),
            [row for row, _, _ in points],
        )
    for name, cost in {"FLOPs": "train_flops", "bytes": "state_bytes"}.items():
        if len(points := tradeoffs.pairs(rows, cost, "acc")) > 1:
            yield Plot(
                name.lower(),
                f"Accuracy against {name}",
                "Up and to the left is better. A dashed line joins what nothing cheaper beats.",
                partial(tradeoffs.draw_cost, points, cost),
                [row for row, _, _ in points],
            )
    if len(rows) <= _MOST_PANELS and len(rows[0].runs[0].tasks) > 1:
        yield Plot(
            "forgetting",
            "What each method forgot",
            "Each line follows one task as later tasks arrive.",
            partial(accuracy.draw_forgetting, rows, 2),
        )


def matrices(protocol: Protocol) -> Plot:
    draw = partial(accuracy.draw_matrices, protocol.rows[:MOST_ROWS])
    return Plot("matrices", "Accuracy matrices", "", draw)


def latent_spaces(protocol: Protocol) -> Iterator[Plot]:
    for row in protocol.rows:
        if run := next((run for run in row.runs if (run.folder / "embeddings").is_dir()), None):
            yield Plot(
                f"tsne-{row.rank}",
                f"Latent space of {row.label}",
                f"t-SNE of one class from each task, on {protocol.split} images, seed {run.seed}. "
                "Each map is fitted alone, then turned to match the next.",
                partial(_draw_latent, run),
            )


def routings(protocol: Protocol) -> Iterator[Plot]:
    for row in protocol.rows:
        run = row.runs[0]
        if paths := routing.Routing.of(run):
            yield Plot(
                f"routing-{row.rank}",
                f"Blocks used by {row.label}",
                f"At the end of the stream, seed {run.seed}. "
                + paths.usage(protocol.first_scored_task),
                partial(routing.draw_blocks, paths),
            )
            yield Plot(
                f"overlap-{row.rank}",
                f"Shared paths in {row.label}",
                "Blocks that two classes both use, over blocks that either uses. "
                + paths.findings(protocol.first_scored_task),
                partial(routing.draw_overlap, paths),
            )


def _draw_latent(run: Run) -> Figure | None:
    from everlearn.reports.plots.latent import draw_latent  # loads scikit-learn and torch

    try:
        return draw_latent(run)
    except InputError as error:
        warn(f"No t-SNE: {error}")
        return None
