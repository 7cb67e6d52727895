"""A picture of what each method forgot: every task's accuracy as later tasks arrive."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from everlearn.core.files import replacing
from everlearn.experiments.results import Results


def draw_forgetting(runs: Sequence[Results], path: Path) -> None:
    figure = Figure(figsize=(2.9 * len(runs) + 1.2, 3.1), layout="constrained")
    panels = figure.subplots(1, len(runs), sharey=True, squeeze=False)[0]
    for axes, results in zip(panels, runs, strict=True):
        matrix = results["accuracy_matrix"]
        for task, names in enumerate(results["tasks"]):
            scores = [math.nan if row[task] is None else row[task] for row in matrix[task:]]
            after = range(task + 1, len(matrix) + 1)
            axes.plot(after, scores, marker="o", label=", ".join(names), clip_on=False)
        axes.set_title(f"{results['spec']['method']['name']}: {results['metrics']['acc']:.0f}%")
        axes.set(xlabel="Tasks learned", xticks=range(1, len(matrix) + 1), ylim=(0, 100))
        axes.set_xlim(0.7, len(matrix) + 0.3)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Accuracy on each task (%)")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, title="Classes", loc="outside right center", frameon=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:], dpi=130)
