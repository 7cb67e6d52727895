"""Which blocks each class and task uses, and how far their paths overlap."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from everlearn.reports.plots import style
from everlearn.reports.runs import Run

_MOST_NAMED_CLASSES = 30


@dataclass(frozen=True)
class Routing:
    """Of one run: seeds find different paths, so their average would show none of them."""

    names: list[str]
    task_of_class: np.ndarray
    shares: np.ndarray
    """The share of each class's images that use each block, shaped (class, layer, option)."""

    @classmethod
    def of(cls, run: Run) -> Self | None:
        first = {name: at for at, names in reversed(list(enumerate(run.tasks))) for name in names}
        tasks = [first.get(name, 0) for name in run.class_names]
        routing = run.routing or []
        tested = [label for label, layers in enumerate(routing) if layers and layers[0]]
        if not tested:
            return None
        names, shares = run.class_names, np.array([routing[label] for label in tested])
        return cls([names[label] for label in tested], np.array(tasks)[tested], shares)

    def overlap(self) -> np.ndarray:
        """Blocks that two classes both use, over blocks that either uses: weighted Jaccard."""
        flat = self.shares.reshape(len(self.shares), -1)
        both = np.array([np.minimum(one, flat).sum(1) for one in flat])
        either = flat.sum(1) + flat.sum(1)[:, None] - both
        return np.divide(both, either, out=np.ones_like(both), where=either > 0)

    def usage(self, first_task: int) -> str:
        counted = self.shares[self.task_of_class >= first_task]
        share = f"An image uses {counted.mean():.0%} of the blocks." if len(counted) else ""
        return share + (" The pre-trained task is not counted." if first_task else "")

    def findings(self, first_task: int) -> str:
        """A pre-trained task has no paths of its own, so it does not count."""
        overlap, task = self.overlap(), self.task_of_class
        counted = np.triu(np.outer(task >= first_task, task >= first_task), 1)
        same = task == task[:, None]
        kinds = {"within a task": counted & same, "between tasks": counted & ~same}
        means = [f"{overlap[at].mean():.0%} {kind}" for kind, at in kinds.items() if at.any()]
        if not means:
            return ""
        ranked = np.argwhere(counted)[np.argsort(-overlap[counted], kind="stable")]
        closest = [
            f"{self.names[a]} and {self.names[b]} ({overlap[a, b]:.0%})" for a, b in ranked[:3]
        ]
        return f"Mean overlap of two classes: {', '.join(means)}. Closest: {'; '.join(closest)}."


def draw_blocks(routing: Routing) -> Figure:
    classes, layers, options = routing.shares.shape
    flat, tasks = routing.shares.reshape(classes, -1), np.unique(routing.task_of_class)
    heights = [min(0.3 + 0.145 * classes, 4.6), min(0.2 + 0.145 * len(tasks), 3.2)]
    figure = Figure(figsize=(style.WIDTH, sum(heights) + 1.6))
    by_class, by_task = figure.subplots(2, height_ratios=heights, sharex=True)
    by_class.set_yticks(*_class_ticks(routing), size=7.5)
    by_task.set_yticks(range(len(tasks)), [f"Task {task + 1}" for task in tasks], size=7.5)
    task_shares = np.array([flat[routing.task_of_class == task].mean(0) for task in tasks])
    for axes, shares, title in ((by_class, flat, "By class"), (by_task, task_shares, "By task")):
        _heat(axes, shares)
        axes.set_title(title)
        for layer in range(1, layers):
            axes.axvline(layer * options - 0.5, color=style.MUTED, lw=0.6)
    for edge in _task_edges(routing):
        by_class.axhline(edge, color=style.MUTED, lw=0.6)
    centres = np.arange(layers) * options + (options - 1) / 2
    by_task.set_xticks(centres, [str(layer + 1) for layer in range(layers)])
    by_task.set_xlabel(f"Layer, each with {options} blocks")
    _scale(figure, by_task, "Images that use the block (%)")
    return figure


def draw_overlap(routing: Routing) -> Figure:
    figure = Figure(figsize=(style.WIDTH, min(2.8 + 0.1 * len(routing.names), 5.2)))
    axes = figure.subplots()
    _heat(axes, routing.overlap())
    axes.set_xticks(*_class_ticks(routing), size=7.5, rotation=90)
    axes.set_yticks(*_class_ticks(routing), size=7.5)
    for edge in _task_edges(routing):
        axes.axhline(edge, color=style.MUTED, lw=0.6)
        axes.axvline(edge, color=style.MUTED, lw=0.6)
    _scale(figure, axes, "Overlap of paths (%)")
    return figure


def _heat(axes: Axes, shares: np.ndarray) -> None:
    axes.imshow(
        100 * shares, cmap=style.HEAT, vmin=0, vmax=100, aspect="auto", interpolation="none"
    )
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelcolor=style.INK)


def _scale(figure: Figure, axes: Axes, label: str) -> None:
    figure.colorbar(
        axes.images[0], ax=figure.axes, location="bottom", label=label, aspect=40, pad=0.02
    )


def _class_ticks(routing: Routing) -> tuple[list[float], list[str]]:
    if len(routing.names) <= _MOST_NAMED_CLASSES:
        return list(range(len(routing.names))), [style.plain(name, 16) for name in routing.names]
    tasks = np.unique(routing.task_of_class)
    centres = [np.flatnonzero(routing.task_of_class == task).mean() for task in tasks]
    return centres, [f"Task {task + 1}" for task in tasks]


def _task_edges(routing: Routing) -> np.ndarray:
    return np.flatnonzero(np.diff(routing.task_of_class)) + 0.5
