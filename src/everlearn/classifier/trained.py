"""A classifier by a method that trains a network. Its file holds the learner's whole state."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.classifier.calibration import Judge, closeness, prototypes_of
from everlearn.classifier.encoding import Journal
from everlearn.classifier.model import Example, Model, under
from everlearn.classifier.reading import Skipped, pixel_batches
from everlearn.classifier.recipe import Recipe
from everlearn.core.batch import Batch
from everlearn.core.errors import EverlearnError
from everlearn.core.layout import Layout
from everlearn.core.progress import progress_bar
from everlearn.core.seeding import generator
from everlearn.core.state import pad_to
from everlearn.data.sources import Item
from everlearn.learner.base import Learner, Setup
from everlearn.nn.encoders.encoder import Encoder
from everlearn.nn.weights import WeightsRecord

_BATCH = 10
_ENOUGH_BATCHES, _MOST_EPOCHS = 60, 5
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 200
_SCORED_AT_ONCE = 32


class TrainedModel(Model):
    """`sums` adds up each class's summaries from the frozen encoder, if there is one."""

    def __init__(self, recipe: Recipe, device: torch.device, learner: Learner) -> None:
        super().__init__(recipe, device)
        self.learner = learner.to(device)
        self._counts = torch.zeros(0, dtype=torch.int64)
        encoder = _frozen_encoder(learner)
        self.sums = torch.zeros(0, encoder.channels[-1] if encoder else 0, dtype=torch.float64)

    @classmethod
    def create(cls, recipe: Recipe, device: torch.device) -> Self:
        return cls(recipe, device, recipe.kind(recipe.method, _setup(recipe)))

    @classmethod
    def restore(
        cls,
        recipe: Recipe,
        device: torch.device,
        metadata: Mapping[str, Any],
        tensors: Mapping[str, Tensor],
    ) -> Self:
        layout = Layout(tuple(metadata["task_sizes"]))
        if layout.classes != len(metadata["classes"]):
            raise ValueError("its outputs do not match its classes")
        state = under("learner.", tensors)
        learner = recipe.kind.restore(recipe.method, _setup(recipe), layout, state)
        return cls(recipe, device, learner)

    @property
    def counts(self) -> Tensor:
        return self._counts

    @property
    def weights(self) -> dict[str, str]:
        parts = self.learner.modules()
        return next((part.value for part in parts if isinstance(part, WeightsRecord)), {})

    def learn(
        self, lessons: Mapping[Example, Item], skipped: Skipped, journal: Journal
    ) -> list[Example]:
        batches = list(pixel_batches(list(lessons.values()), self.recipe.size, skipped, "Decoding"))
        if not batches:
            return []
        offered = list(lessons)
        examples = [offered[row] for rows, _ in batches for row in rows]
        classes, labels = self.number([name for _, name in examples])
        new = Batch(torch.cat([images for _, images in batches]), labels)
        del batches
        # Training a copy leaves this model whole if it is interrupted or diverges.
        trainee = copy.deepcopy(self)
        trainee._train(new, len(classes))
        trainee.enter(examples)
        vars(self).update(vars(trainee))
        return examples

    def scorer(self) -> nn.Module:
        prototypes = prototypes_of(self.sums, self.counts)
        judge = Judge(self.calibration.scale() or 1, prototypes, self.calibration.usual_closeness())
        return _Scorer(self.learner, judge.to(self.device))

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, metadata = super().state()
        tensors |= {"classes.counts": self.counts, "classes.sums": self.sums}
        tensors |= self.learner.state_dict(prefix="learner.")
        return tensors, {**metadata, "task_sizes": self.learner.layout.task_sizes}

    def load_state(self, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
        super().load_state(tensors, metadata)
        self._counts = tensors["classes.counts"].view(len(self.classes))
        self.sums = tensors["classes.sums"].view(len(self.classes), self.sums.shape[1])

    def _train(self, new: Batch, classes: int) -> None:
        """Some images join late, so that until then they can calibrate the answers."""
        task = self._grow(classes)
        dice = generator(self.recipe.classifier.seed, "order", int(self.counts.sum()))
        order = torch.randperm(len(new), generator=dice)
        held = min(int(_HELD_OUT_SHARE * len(new)), _MOST_HELD_OUT)
        late, early = order[:held], order[held:]
        epochs = self.recipe.classifier.epochs or min(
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
                for batch in _split(new[rows[torch.randperm(len(rows), generator=dice)]], _BATCH):
                    progress = None if task is None else step / max(steps - 1, 1)
                    self._observe(replace(batch, task=task, epoch=epoch, progress=progress), step)
                    step += 1
                    update(advance=1)
        if task is not None:
            self.learner.end_task(task)
        with torch.no_grad():
            _require_finite([self.learner(new.images[:1].to(self.device))], step)

    def _grow(self, classes: int) -> int | None:
        """Make room for the classes, and return the number of this sitting's task, if any."""
        pad_to(self.counts, classes)
        pad_to(self.sums, classes)
        layout = self.learner.layout
        if self.recipe.scenario == "task-free":
            self.learner.grow(Layout((classes,)))
            return None
        self.learner.grow(Layout((*layout.task_sizes, classes - layout.classes)))
        return layout.tasks

    def _observe(self, batch: Batch, step: int) -> None:
        with torch.enable_grad():
            _require_finite(list(self.learner.observe(batch.to(self.device)).values()), step + 1)

    @torch.no_grad()
    def _count(self, images: Batch) -> None:
        self._counts += images.labels.bincount(minlength=len(self.counts))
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
                self.calibration.add_closeness(closeness(logits, summaries.cpu(), prototypes))


class _Scorer(nn.Module):
    def __init__(self, learner: Learner, judge: Judge) -> None:
        super().__init__()
        self.learner, self.judge = learner, judge

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.judge(self.learner(images), _summaries(self.learner, images))


def _setup(recipe: Recipe) -> Setup:
    seed = recipe.classifier.seed
    return Setup(recipe.scenario, recipe.model, recipe.size, recipe.data.flip, seed)


def _frozen_encoder(learner: Learner) -> Encoder | None:
    encoders = (part for part in learner.modules() if isinstance(part, Encoder))
    return next((encoder for encoder in encoders if not encoder.trainable), None)


def _summaries(learner: Learner, images: Tensor) -> Tensor | None:
    encoder = _frozen_encoder(learner)
    return None if encoder is None else F.normalize(encoder(images)[-1].mean((2, 3)), dim=1)


def _split(batch: Batch, size: int) -> Iterator[Batch]:
    """Even batches: a last step on one or two images can undo much of a sitting."""
    if len(batch):
        for rows in torch.arange(len(batch)).tensor_split(math.ceil(len(batch) / size)):
            yield batch[rows]


def _require_finite(values: list[Tensor], step: int) -> None:
    if not all(value.isfinite().all() for value in values):
        raise EverlearnError(
            f"Training diverged at step {step}, and nothing was learned. "
            "Start a model with a lower method.lr."
        )
