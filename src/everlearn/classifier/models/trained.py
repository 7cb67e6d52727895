"""A model by a method that trains a network. Its file holds the learner's whole state."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.classifier.calibration.cosine import (
    Calibrator,
    CosineCalibration,
    cosine_with_best,
    prototypes_of,
)
from everlearn.classifier.index import Index, Key
from everlearn.classifier.journal import Journal
from everlearn.classifier.models.base import Model, State, Threshold, under
from everlearn.classifier.predicting import Scores
from everlearn.classifier.reading import Reader
from everlearn.classifier.spec import ModelSpec
from everlearn.core.batch import Batch
from everlearn.core.device import exact_arithmetic
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.layout import Layout
from everlearn.core.progress import progress_bar
from everlearn.core.seeding import generator
from everlearn.core.state import pad_to
from everlearn.data.sources import Item
from everlearn.learner import calls
from everlearn.learner.base import Learner, Setup
from everlearn.nn.encoders.encoder import Encoder
from everlearn.nn.weights import WeightsRecord

_BATCH = 10
_ENOUGH_BATCHES, _MOST_EPOCHS = 60, 5
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 200
_SCORED_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class TrainedModel(Model):
    learner: Learner
    calibration: CosineCalibration
    class_counts: Tensor
    sums: Tensor
    """Each class's sum of summaries from the frozen encoder, if there is one."""

    @classmethod
    def create(cls, spec: ModelSpec, device: torch.device) -> Self:
        if spec.classifier.fast:
            raise InputError(f"{spec.learner.name} has no fast mode. Use the method slda or ridge.")
        learner = calls.build(spec.learner, spec.method, _setup(spec)).to(device)
        encoder = _frozen_encoder(learner)
        sums = torch.zeros(0, encoder.channels[-1] if encoder else 0, dtype=torch.float64)
        counts = torch.zeros(0, dtype=torch.int64)
        return cls(spec, device, Index(), Threshold(), learner, CosineCalibration(), counts, sums)

    @classmethod
    def restore(cls, spec: ModelSpec, device: torch.device, state: State) -> Self:
        tensors, metadata = state
        index, layout = Index.restore(tensors, metadata), Layout(tuple(metadata["task_sizes"]))
        counts, sums = tensors["classes.counts"], tensors["classes.sums"]
        if not layout.classes == len(index.classes) == len(counts) == len(sums):
            raise ValueError("its outputs do not match its classes")
        learner = spec.learner.restore(
            spec.method, _setup(spec), layout, under("learner.", tensors)
        )
        calibration = CosineCalibration()
        calibration.load_state_dict(under("calibration.", tensors))
        return cls(spec, device, index, Threshold(), learner.to(device), calibration, counts, sums)

    def state(self) -> State:
        tensors, metadata = super().state()
        tensors |= {"classes.counts": self.counts, "classes.sums": self.sums}
        tensors |= self.learner.state_dict(prefix="learner.")
        tensors |= self.calibration.state_dict(prefix="calibration.")
        return tensors, metadata | {"task_sizes": self.learner.layout.task_sizes}

    @property
    def counts(self) -> Tensor:
        return self.class_counts

    @property
    def weights(self) -> dict[str, str]:
        parts = self.learner.modules()
        return next((part.value for part in parts if isinstance(part, WeightsRecord)), {})

    def prepare(
        self, items: Mapping[Key, Item], reader: Reader, journal: Journal | None, ray: str | None
    ) -> dict[Key, np.ndarray]:
        if ray is not None:
            raise InputError(
                f"{self.spec.learner.name} learns its images in order, so it cannot use --ray. "
                "Leave that out, or use the method slda or ridge."
            )
        keys = list(items)
        batches = reader.batches(list(items.values()), self.spec.framing, "Decoding")
        return {keys[row]: image for batch in batches for row, image in zip(*batch, strict=True)}

    def taught(self, lesson: Index, prepared: Mapping[Key, np.ndarray]) -> Self:
        index, new = self.index.joined(lesson)
        rows = [lesson.rows[position] for position in new]
        # Training a copy leaves this model whole if it is interrupted or diverges.
        trainee = copy.deepcopy(replace(self, index=Index()))
        if rows:
            images = torch.from_numpy(np.stack([prepared[row.key] for row in rows]))
            labels = index.numbers(row.label for row in rows)
            with exact_arithmetic(self.device):
                trainee._train(Batch(images, labels), len(index.classes))
        fixed_size = self.spec.classifier.fixed_size
        return replace(trainee, index=Index(index.classes) if fixed_size else index)

    def network(self) -> nn.Module:
        prototypes, usual = prototypes_of(self.sums, self.counts), self.calibration.usual_cosines()
        calibrator = Calibrator(self.calibration.scale() or 1, prototypes, usual)
        # A learner switches modes as it predicts, so threads need one that stays in evaluation.
        return _Scorer(copy.deepcopy(self.learner), calibrator.to(self.device)).eval()

    def _scoring(self) -> Callable[[np.ndarray], Scores]:
        network = self.network()

        @torch.no_grad()
        def score(pixels: np.ndarray) -> Scores:
            with exact_arithmetic(self.device):
                probabilities, familiarity = network(torch.from_numpy(pixels).to(self.device))
            return probabilities.cpu().numpy(), familiarity.cpu().numpy()

        return score

    def _train(self, new: Batch, classes: int) -> None:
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
        if self.spec.scenario == "task-free":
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
            if (summaries := _summaries(self.learner, batch.images.to(self.device))) is not None:
                self.sums.index_add_(0, batch.labels, summaries.cpu().double())

    @torch.no_grad()
    def _hold_out(self, late: Batch) -> None:
        prototypes = prototypes_of(self.sums, self.counts)
        for batch in _split(late[self.counts[late.labels] > 0], _SCORED_AT_ONCE):
            images = batch.images.to(self.device)
            logits, summaries = self.learner(images).cpu(), _summaries(self.learner, images)
            self.calibration.add_scores(logits, batch.labels)
            if summaries is not None:
                self.calibration.add_cosines(cosine_with_best(logits, summaries.cpu(), prototypes))


class _Scorer(nn.Module):
    def __init__(self, learner: Learner, calibrator: Calibrator) -> None:
        super().__init__()
        self.learner, self.calibrator = learner, calibrator

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.calibrator(self.learner(images), _summaries(self.learner, images))


def _setup(spec: ModelSpec) -> Setup:
    seed = spec.classifier.seed
    return Setup(spec.scenario, spec.model, spec.framing.size, spec.data.flip, seed)


def _frozen_encoder(learner: Learner) -> Encoder | None:
    encoders = (part for part in learner.modules() if isinstance(part, Encoder))
    return next((encoder for encoder in encoders if not encoder.trainable), None)


def _summaries(learner: Learner, images: Tensor) -> Tensor | None:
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
