"""A lesson for a learner, and what is noted meanwhile to calibrate its answers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from sqlite3 import Connection
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.classifier.spec import ModelSpec
from everlearn.core.batch import Batch
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.layout import Layout, Scenario
from everlearn.core.progress import progress_bar
from everlearn.core.seeding import generator
from everlearn.core.state import pad_to
from everlearn.learner import calls
from everlearn.learner.base import Learner, Setup
from everlearn.methods.registry import get_method
from everlearn.nn.encoders.encoder import Encoder
from everlearn.store import features, schema
from everlearn.trained.calibration import CosineCalibration, cosine_with_best, prototypes_of

_BATCH = 10
_ENOUGH_BATCHES, _MOST_EPOCHS = 60, 5
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 200
_SCORED_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Trainee:
    spec: ModelSpec
    device: torch.device
    learner: Learner
    calibration: CosineCalibration
    counts: Tensor
    sums: Tensor
    """Each class's sum of summaries from the frozen encoder, if there is one."""

    @classmethod
    def create(cls, spec: ModelSpec) -> Self:
        learner = calls.build(get_method(spec.name), spec.method, _setup(spec))
        encoder = _frozen_encoder(learner)
        sums = torch.zeros(0, encoder.channels[-1] if encoder else 0, dtype=torch.float64)
        counts = torch.zeros(0, dtype=torch.int64)
        return cls(spec, torch.device("cpu"), learner, CosineCalibration(), counts, sums)

    @classmethod
    def read(cls, db: Connection, spec: ModelSpec, device: torch.device) -> Self:
        def tensors(part: str) -> dict[str, Tensor]:
            arrays = features.read_arrays(db, f"trained.{part}.")
            return {name: torch.from_numpy(array) for name, array in arrays.items()}

        layout, classes = Layout(tuple(schema.fact(db, "task_sizes"))), tensors("classes")
        learner = get_method(spec.name).restore(
            spec.method, _setup(spec), layout, tensors("learner")
        )
        calibration = CosineCalibration()
        calibration.load_state_dict(tensors("calibration"))
        return cls(
            spec, device, learner.to(device), calibration, classes["counts"], classes["sums"]
        )

    def write(self, db: Connection) -> None:
        tensors = {"classes.counts": self.counts, "classes.sums": self.sums}
        tensors |= self.learner.state_dict(prefix="learner.")
        tensors |= self.calibration.state_dict(prefix="calibration.")
        arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
        features.write_arrays(db, arrays, "trained.")
        schema.set_facts(db, {"task_sizes": self.learner.layout.task_sizes})

    def train(self, new: Batch, classes: int) -> None:
        """Some images join late, so that until then they can calibrate the answers."""
        task = self._grow(classes)
        draws = generator(self.spec.classifier.seed, "order", int(self.counts.sum()))
        order = torch.randperm(len(new), generator=draws)
        held = min(int(_HELD_OUT_SHARE * len(new)), _MOST_HELD_OUT)
        late, early = order[:held], order[held:]
        epochs = self.spec.classifier.epochs or min(
            _MOST_EPOCHS, math.ceil(_ENOUGH_BATCHES * _BATCH / len(new))
        )
        first = math.ceil(epochs / 2)
        passes = [(early, epoch) for epoch in range(first)]
        passes += [(late, 0), *((order, epoch) for epoch in range(first, epochs))]
        steps = sum(math.ceil(len(rows) / _BATCH) for rows, _ in passes)

        step = 0
        self._count(new[early])
        with progress_bar("Training", steps) as update:
            for rows, epoch in passes:
                if rows is late:
                    self._hold_out(new[late])
                    self._count(new[late])
                for batch in _split(new[rows[torch.randperm(len(rows), generator=draws)]], _BATCH):
                    progress = None if task is None else step / max(steps - 1, 1)
                    self._observe(replace(batch, task=task, epoch=epoch, progress=progress), step)
                    step += 1
                    update(advance=1)
        if task is not None:
            self.learner.end_task(task)
        with torch.no_grad():
            _require_finite(self.learner(new.images[:1].to(self.device)), step)

    def _grow(self, classes: int) -> int | None:
        """Make room for the classes, and return the number of this lesson's task, if any."""
        pad_to(self.counts, classes)
        pad_to(self.sums, classes)
        layout = self.learner.layout
        if scenario_of(type(self.learner)) == "task-free":
            calls.grow(self.learner, Layout((classes,)))
            return None
        calls.grow(self.learner, Layout((*layout.task_sizes, classes - layout.classes)))
        return layout.tasks

    def _observe(self, batch: Batch, step: int) -> None:
        with torch.enable_grad():
            losses = calls.loss_values(self.learner, self.learner.observe(batch.to(self.device)))
        _require_finite(torch.tensor([*losses.values()]), step + 1)

    @torch.no_grad()
    def _count(self, images: Batch) -> None:
        self.counts.add_(images.labels.bincount(minlength=len(self.counts)))
        for batch in _split(images, _SCORED_AT_ONCE):
            if (summaries := summaries_of(self.learner, batch.images.to(self.device))) is not None:
                self.sums.index_add_(0, batch.labels, summaries.cpu().double())

    @torch.no_grad()
    def _hold_out(self, late: Batch) -> None:
        prototypes = prototypes_of(self.sums, self.counts)
        for batch in _split(late[self.counts[late.labels] > 0], _SCORED_AT_ONCE):
            images = batch.images.to(self.device)
            logits, summaries = self.learner(images).cpu(), summaries_of(self.learner, images)
            self.calibration.add_scores(logits, batch.labels)
            if summaries is not None:
                self.calibration.add_cosines(cosine_with_best(logits, summaries.cpu(), prototypes))


def scenario_of(learner: type[Learner]) -> Scenario:
    """A method that needs task boundaries takes each lesson for a task."""
    if learner.shuffles_tasks:
        raise InputError(f"{learner.name} needs all images at once. Choose another method.")
    for scenario in ("task-free", "class-incremental"):
        if scenario in learner.scenarios:
            return scenario
    raise InputError(
        f"{learner.name} must be told the task of each image that it predicts, so it cannot "
        "be a classifier. Choose another method, such as slda or mufan."
    )


def _setup(spec: ModelSpec) -> Setup:
    seed = spec.classifier.seed
    return Setup(
        scenario_of(get_method(spec.name)), spec.model, spec.framing.size, spec.data.flip, seed
    )


def _frozen_encoder(learner: Learner) -> Encoder | None:
    encoders = (part for part in learner.modules() if isinstance(part, Encoder))
    return next((encoder for encoder in encoders if not encoder.trainable), None)


def summaries_of(learner: Learner, images: Tensor) -> Tensor | None:
    encoder = _frozen_encoder(learner)
    return None if encoder is None else F.normalize(encoder(images)[-1].mean((2, 3)), dim=1)


def _split(batch: Batch, size: int) -> Iterator[Batch]:
    """Even batches: a last step on one or two images can undo much of a lesson."""
    if len(batch):
        for rows in torch.arange(len(batch)).tensor_split(math.ceil(len(batch) / size)):
            yield batch[rows]


def _require_finite(values: Tensor, step: int) -> None:
    if not values.isfinite().all():
        raise EverlearnError(
            f"Training diverged at step {step}, and nothing was learned. "
            "Start a model with a lower method.lr."
        )
