"""Snapshots of a learner's latent space, as in MuFAN's Figure 4: one class from each task."""

from pathlib import Path

from torch import Tensor

from everlearn.core import tensor_file
from everlearn.core.files import remove_leftovers
from everlearn.experiments.evaluation import Evaluator

EMBEDDINGS_VERSION = 1
_IMAGES_PER_CLASS = 50


def record_embeddings(run_folder: Path, evaluator: Evaluator, after_task: int) -> bool:
    """Save the first class of each task so far. False if the method gives no embedding.

    Each task has its own file, so a resumed run that repeats a task only writes the same again.
    """
    snapshot = {}
    for task in range(after_task + 1):
        new = evaluator.tasks.layout.outputs(task)
        values = evaluator.inspections(new.start, _IMAGES_PER_CLASS) if new.stop > new.start else {}
        if "embedding" in values:
            snapshot[str(task)] = values["embedding"].flatten(1)
    if snapshot:
        path = _path(run_folder, after_task)
        remove_leftovers(path)
        tensor_file.save(path, snapshot, {}, "embeddings", EMBEDDINGS_VERSION)
    return bool(snapshot)


def recorded_tasks(run_folder: Path, tasks: int) -> list[int]:
    return [task for task in range(tasks) if _path(run_folder, task).is_file()]


def read_embeddings(run_folder: Path, after_task: int) -> dict[int, Tensor]:
    """For each task, its first class's embeddings, shaped (image, feature)."""
    snapshot, _ = tensor_file.load(_path(run_folder, after_task), "embeddings", EMBEDDINGS_VERSION)
    return {int(task): snapshot[task] for task in sorted(snapshot, key=int)}


def _path(run_folder: Path, after_task: int) -> Path:
    return run_folder / "embeddings" / f"after-task-{after_task + 1}.safetensors"
