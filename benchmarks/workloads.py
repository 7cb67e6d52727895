"""Learners in mid-stream, on random pixels: what a batch costs does not depend on its content."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from everlearn.core.batch import Batch
from everlearn.core.engine import Engine, use_engine
from everlearn.core.layout import Layout
from everlearn.learner.base import Learner
from everlearn.methods.registry import build_learner

Step = Callable[[], object]

BATCH, TASKS, CLASSES_PER_TASK = 10, 20, 5


def learner_at(
    name: str, task: int, size: int = 32, model: dict[str, Any] | None = None, **method: Any
) -> Learner:
    """A learner that has finished the tasks before `task`, counting from 1, 50 images each."""
    learner = build_learner(name, "task-incremental", method=method, model=model, image_size=size)
    learner.grow(Layout((CLASSES_PER_TASK,) * TASKS))
    for earlier in range(task - 1):
        for _ in range(5):
            learner.memory.add(random_batch(earlier, size))
        learner.end_task(earlier)
    return learner


def observing(learner: Learner, task: int, engine: Engine = "auto", batches: int = 1) -> Step:
    def step() -> None:
        with use_engine(engine):
            for _ in range(batches):
                losses = learner.observe(random_batch(task - 1, learner.setup.image_size))
        if not sum(losses.values()).isfinite():
            raise RuntimeError("The learner diverged, so its timing would mean nothing.")

    return step


def random_batch(task: int, size: int) -> Batch:
    images = torch.randint(256, (BATCH, 3, size, size), dtype=torch.uint8)
    return Batch(images, task * CLASSES_PER_TASK + torch.arange(BATCH) % CLASSES_PER_TASK, task)


def avalanche_step(batches: int) -> Step:
    """Avalanche's online replay, as in its own example, with no metrics and no logging."""
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.scenarios.online import split_online_stream
    from avalanche.benchmarks.utils import as_classification_dataset
    from avalanche.training import Naive
    from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
    from avalanche.training.storage_policy import ReservoirSamplingBuffer
    from torch.utils.data import TensorDataset
    from torchvision.models import resnet18

    model = resnet18(num_classes=TASKS * CLASSES_PER_TASK)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    passes: list[int] = []
    model.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    replay = ReplayPlugin(1000, BATCH, BATCH, storage_policy=ReservoirSamplingBuffer(1000))
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.03),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=BATCH,
        plugins=[replay],
        evaluator=EvaluationPlugin(loggers=[]),
    )
    labels = torch.arange(BATCH * batches) % CLASSES_PER_TASK
    data = TensorDataset(torch.randn(len(labels), 3, 32, 32), labels)
    data.targets = labels.tolist()
    stream = benchmark_from_datasets(train=[as_classification_dataset(data)]).train_stream
    experiences = list(split_online_stream(stream, experience_size=BATCH))
    calls = itertools.count()

    def step() -> None:
        passes.clear()
        with warnings.catch_warnings(record=True):  # Avalanche warns of its own deprecated calls
            strategy.train(experiences)
        # The first call, which is not timed, starts with nothing to replay.
        if next(calls) and passes != [2 * BATCH] * batches:
            raise RuntimeError(f"Avalanche did other work than expected: passes of {passes}.")

    return step
