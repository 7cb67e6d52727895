"""A run's training FLOPs, estimated without training, downloading or knowing the method.

The method learns a few batches of noise with a miniature network. That shows how many passes it
makes for each batch, which are then priced at one pass through the real network.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from everlearn.core import flops
from everlearn.core.batch import Batch, Phase
from everlearn.core.errors import InputError
from everlearn.core.layout import Layout
from everlearn.data.cache import DEFAULT_SIZE, Dataset, Split
from everlearn.data.datasets import named
from everlearn.experiments.inputs import load_data
from everlearn.experiments.spec import Spec
from everlearn.learner import calls
from everlearn.learner.base import Learner
from everlearn.nn import weights
from everlearn.nn.multiscale import MultiScale
from everlearn.streams.splitting import split_into_tasks
from everlearn.streams.tasks import Tasks

_WIDTH, _SIDE, _TASKS, _LARGEST_BATCH = 8, 16, 5, 64
_PUBLISHED = {  # classes, training images, side
    "cifar10": (10, 50_000, 32),
    "cifar100": (100, 50_000, 32),
    "svhn": (10, 73_257, 32),
    "core50": (50, 119_894, 128),
    "mini-imagenet": (100, 50_000, DEFAULT_SIZE),
    "tiny-imagenet": (200, 100_000, 64),
    "mnist": (10, 60_000, 28),
    "fashion-mnist": (10, 60_000, 28),
}
_CORE50_SESSIONS = (1, 2, 4, 5, 6, 8, 9, 11)

_known: dict[tuple[type, str], int] = {}


def estimate_flops(spec: Spec) -> int:
    settings = spec.to_dict()
    # A rate or a weight changes the cost only by being zero, and a seed does not at all.
    method = {k: bool(v) if isinstance(v, float) else v for k, v in settings["method"].items()}
    key = spec.learner, json.dumps(settings | {"method": method, "run": None})
    if key not in _known:
        _known[key] = round(_estimate(spec))
    return _known[key]


def _estimate(spec: Spec) -> float:
    tasks = split_into_tasks(_dataset(spec), spec.data, spec.scenario, spec.run.seed)
    spec = replace(spec, method=spec.method_within_budget(tasks.layout.tasks))
    total = _unlimited(spec, tasks)
    if (allowed := spec.budget.flops_per_image) and not spec.scenario.pretrain_epochs:
        return min(total, allowed * sum(_images_shown(spec, tasks)))
    return total


def _unlimited(spec: Spec, tasks: Tasks) -> float:
    real = _untrained(spec, tasks.layout, tasks.image_size)
    small = _miniature(spec, tasks.layout)
    if small is None:
        return _observe(real, tasks.layout, 0, 1) * sum(_images_shown(spec, tasks))
    whole, frozen = _one_pass(real)
    # A trained layer's forward pass is a third of its cost, and a frozen layer's is all of it.
    unit = max(_one_pass(small)[0], 1)
    training, predicting = _rehearse(small, spec, tasks)
    return ((whole - frozen + frozen / 3) * training + whole * predicting) / unit


def _miniature(spec: Spec, layout: Layout) -> Learner | None:
    """None for a method that needs its own frozen network. That costs the same for every image."""
    if "backbone" in spec.learner.model_defaults:
        return None
    settings: dict[str, object] = {"width": _WIDTH, "encoder": "none"}
    if spec.model.backbone:
        settings = {"backbone": "test_vit", "input_size": 2 * _SIDE, "train": spec.model.train}
    calm = spec.method.model_copy(update={"lr": 1e-9} if hasattr(spec.method, "lr") else {})
    try:
        model = spec.learner.model_config(settings)
        return _untrained(replace(spec, model=model, method=calm), layout, _SIDE)
    except InputError:
        return None


def _rehearse(learner: Learner, spec: Spec, tasks: Tasks) -> tuple[float, float]:
    """Measure a batch in each of the first tasks, and continue the trend through the rest.

    The second result is a task-free method's forward passes over its memory.
    """
    layout, scenario, shown = tasks.layout, spec.scenario, _images_shown(spec, tasks)
    ring = (
        None if scenario.reveals == "task-free" else getattr(spec.method, "memory_per_task", None)
    )
    per_image, at_ends, at_end, per_stored = [], [], 0, 0.0
    for task in range(min(layout.tasks, _TASKS)):
        calls.grow(learner, _revealed(spec, layout, task))
        phase: Phase = "pretrain" if scenario.pretrain_epochs and not task else "online"
        size = scenario.pretrain_batch_size if phase == "pretrain" else scenario.batch_size
        size = min(size, _LARGEST_BATCH, shown[task])
        reservoir = _LARGEST_BATCH if hasattr(spec.method, "memory_size") and not task else 0
        # One batch first fills the memory, for the measured one to replay.
        if (missing := min(ring or reservoir, shown[task]) - size) > 0:
            _observe(learner, layout, task, missing)
        cost, held = _observe(learner, layout, task, size, phase), learner.stored_images()
        if scenario.reveals == "task-free":
            # What stands in for the end of a task comes with the batch that brings new classes.
            first, cost = cost, _observe(learner, layout, task, size, phase)
            if task == 1:  # later ones add work that does not grow with the memory
                per_stored = max(0, first - cost) / max(held - size, 1)
        else:
            with flops.counting() as tally:
                calls.end_task(learner, task)
            at_end = tally.flops
        per_image.append(cost / size)
        at_ends.append(at_end)
    growth = max(0, (per_image[-1] - per_image[-3]) / 2) if layout.tasks > _TASKS else 0
    later = range(1, layout.tasks - len(per_image) + 1)
    per_image += [per_image[-1] + growth * ahead for ahead in later]
    if per_stored:  # what it set aside for the earlier tasks dwindles as the reservoir replaces it
        shares = zip(per_image, _surviving_shares(spec, tasks), strict=True)
        per_image = [per_image[0] + (cost - per_image[0]) * share for cost, share in shares]
    training = float(np.dot(per_image, shown)) + sum(at_ends) + at_end * len(later)
    return training, per_stored * _stored_when_classes_enter(spec, tasks)


def _surviving_shares(spec: Spec, tasks: Tasks) -> list[float]:
    """Of a reservoir's images at each task's start, the mean share that stays during the task."""
    room, seen, shares = getattr(spec.method, "memory_size", 0), 0, []
    for rows in tasks.train.rows_of_task:
        arrived = seen + 1 + np.arange(max(len(rows), 1))
        shares.append(float(np.minimum(1, max(seen, room) / arrived).mean()))
        seen += len(rows)
    return shares


def _stored_when_classes_enter(spec: Spec, tasks: Tasks) -> float:
    """A reservoir's images, summed over the batches in which it is expected to get a new class."""
    room, seen, total = getattr(spec.method, "memory_size", 0), 0, 0.0
    for classes, rows in zip(tasks.layout.task_sizes, tasks.train.rows_of_task, strict=True):
        if seen and classes and room:
            size, admitted = spec.scenario.batch_size, min(1, room / seen)
            chance = 1 - (1 - admitted / classes) ** size  # for one class, in one batch
            enters_at = chance * (1 - chance) ** np.arange(len(rows) // size)
            total += min(room, seen) * float(np.sum(1 - (1 - enters_at) ** classes))
        seen += len(rows)
    return total


def _dataset(spec: Spec) -> Dataset:
    """The images, or for a set that would be downloaded, blanks in the same numbers."""
    name = None if Path(spec.data.source).exists() else named.find(spec.data.source)
    by_domain = spec.scenario.name == "domain-incremental"
    if name not in _PUBLISHED or (by_domain and name != "core50"):
        return load_data(spec).dataset
    classes, images, side = _PUBLISHED[name]
    side = spec.data.size or side
    blanks = np.broadcast_to(np.uint8(0), (images, 3, side, side))
    sessions = [str(session) for session in _CORE50_SESSIONS]
    rows = np.arange(images)
    split = Split(blanks, rows % classes, rows * len(sessions) // images)
    return Dataset([str(label) for label in range(classes)], split, split, "", [], sessions)


def _images_shown(spec: Spec, tasks: Tasks) -> list[int]:
    scenario, layout = spec.scenario, tasks.layout
    epochs = [scenario.pretrain_epochs or spec.epochs] + [spec.epochs] * (layout.tasks - 1)
    return [len(rows) * n for rows, n in zip(tasks.train.rows_of_task, epochs, strict=True)]


def _revealed(spec: Spec, layout: Layout, task: int) -> Layout:
    sizes = layout.task_sizes[: task + 1]
    return Layout((sum(sizes),) if spec.scenario.reveals == "task-free" else sizes)


def _untrained(spec: Spec, layout: Layout, side: int) -> Learner:
    """A learner at its first task. Its encoder has random weights, which cost the same to run."""
    with weights.from_saved_state():
        learner = calls.build(spec.learner, spec.method, spec.setup(side))
        calls.grow(learner, _revealed(spec, layout, 0))
    for part in learner.modules():
        if isinstance(part, weights.WeightsRecord):
            part.value = {"name": "random"}
    return learner


def _noise(learner: Learner, count: int) -> torch.Tensor:
    side, generator = learner.setup.image_size, torch.Generator().manual_seed(count)
    return torch.randint(256, (count, 3, side, side), dtype=torch.uint8, generator=generator)


def _observe(
    learner: Learner, layout: Layout, task: int, size: int, phase: Phase = "online"
) -> int:
    own = layout.outputs(task if layout.task_sizes[task] else 0)
    labels = own.start + torch.arange(size) % (own.stop - own.start)
    batch = Batch(_noise(learner, size), labels, phase=phase)
    if learner.setup.scenario != "task-free":
        batch = replace(batch, task=task, progress=0.5)
    with flops.counting() as tally:
        learner.observe(batch)
    return tally.flops


@torch.no_grad()
def _one_pass(learner: Learner) -> tuple[int, int]:
    """One image's forward FLOPs: in all, and in a frozen encoder."""
    image = _noise(learner, 1)
    with flops.counting() as whole:
        learner(image, 0 if learner.multi_head else None)
    encoder = next((part for part in learner.modules() if isinstance(part, MultiScale)), None)
    with flops.counting() as frozen:
        if encoder is not None and not encoder.trainable:
            encoder(image)
    return whole.flops, frozen.flops
