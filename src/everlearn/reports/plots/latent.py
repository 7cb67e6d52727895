"""The t-SNE of MuFAN's Figure 4: one class from each task, at several points of the stream."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.linalg import orthogonal_procrustes
from sklearn.manifold import TSNE

from everlearn.experiments.embeddings import read_embeddings, recorded_tasks
from everlearn.reports.plots import style
from everlearn.reports.runs import Run

_PANELS = 4
_POINTS = 300  # in a panel; the time of t-SNE grows with it


def draw_latent(run: Run) -> Figure | None:
    tasks = len(run.tasks)
    recorded = recorded_tasks(run.folder, tasks)
    if not recorded:
        return None
    recorded = recorded[1:] or recorded  # one class alone shows no relation
    places = np.linspace(len(recorded) - 1, 0, min(_PANELS, len(recorded))).round().astype(int)
    figure, panels = style.panels(len(places), 2, 2.1 if len(places) > 1 else 3.5)
    later = None
    for axes, place in zip(reversed(panels), places, strict=True):
        snapshot = read_embeddings(run.folder, recorded[place])
        kept = {task: rows[: max(5, _POINTS // tasks)].numpy() for task, rows in snapshot.items()}
        points = later = aligned(project(np.concatenate(list(kept.values()))), later)
        shades = [style.task_colour(task, tasks) for task, rows in kept.items() for _ in rows]
        axes.scatter(points[:, 0], points[:, 1], c=shades, s=9, linewidths=0)
        axes.set(title=f"After task {recorded[place] + 1}", xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=style.GRID)
    shades = [style.task_colour(task, tasks) for task in range(tasks)]
    handles = [Line2D([], [], marker="o", ls="", color=shade) for shade in shades]
    labels = [f"{style.plain(names[0], 16)} (task {at})" for at, names in enumerate(run.tasks, 1)]
    style.legend_below(figure, handles, labels)
    return figure


def project(embeddings: np.ndarray) -> np.ndarray:
    embeddings = np.nan_to_num(embeddings.astype(np.float64), posinf=0, neginf=0)
    if len(embeddings) < 3 or not np.ptp(embeddings, axis=0).any():
        return np.zeros((len(embeddings), 2))
    embeddings = np.pad(embeddings / np.abs(embeddings).max(), ((0, 0), (0, 1)))  # PCA needs two
    perplexity = min(30, max(1, (len(embeddings) - 1) / 3))
    return TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(embeddings)


def aligned(points: np.ndarray, later: np.ndarray | None) -> np.ndarray:
    """Turn a map to match the next one, whose first rows are the same images."""
    points = points - points.mean(0)
    if later is None or len(later) < len(points):
        return points
    return points @ orthogonal_procrustes(points, later[: len(points)])[0]
