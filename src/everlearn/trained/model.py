"""A model by a method that trains a network. Its file holds the learner's whole state."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from sqlite3 import Connection
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.classifier.model import Effort, Features, Model, Threshold
from everlearn.classifier.predicting import Scores
from everlearn.classifier.reading import Framing
from everlearn.classifier.spec import ModelSpec
from everlearn.core.batch import Batch
from everlearn.core.device import choose_device, exact_arithmetic
from everlearn.core.errors import InputError
from everlearn.core.settings import Settings, flatten, resolve
from everlearn.data.items import Item
from everlearn.experiments.migrations import SETTINGS_VERSION, upgrade_settings
from everlearn.learner.base import Learner
from everlearn.methods.registry import get_method
from everlearn.nn.config import ModelConfig
from everlearn.nn.weights import WeightsRecord
from everlearn.store import schema
from everlearn.store.contents import Contents
from everlearn.trained.calibration import Calibrator, prototypes_of
from everlearn.trained.training import Trainee, scenario_of, summaries_of

# The papers' width and image size would take a CPU seconds for each batch.
_DEFAULTS = {"data.size": 64, "model.width": 20}
_PIXELS = "pixels"


@dataclass(frozen=True, eq=False)
class TrainedModel(Model):
    trainee: Trainee

    @staticmethod
    def resolve_settings(
        name: str, values: Mapping[str, Any], sections: Mapping[str, type[Settings]]
    ) -> dict[str, Any]:
        """The fields of a `ModelSpec`."""
        learner = get_method(name)
        values = flatten({"model": learner.model_defaults}) | _DEFAULTS | dict(values)
        every: dict[str, Any] = {**sections, "method": learner.Config, "model": ModelConfig}
        resolved = resolve(values, every, learner.name)
        learner.require(scenario_of(learner), resolved["model"])
        if resolved["classifier"].fast:
            raise InputError(f"{learner.name} has no fast mode. Use the method slda or ridge.")
        return {"name": learner.name, **resolved}

    @classmethod
    def create(cls, db: Connection, spec: ModelSpec, device: str) -> None:
        schema.set_facts(db, {"settings": spec.settings(), "settings_version": SETTINGS_VERSION})
        Trainee.create(spec).write(db)

    @classmethod
    def open(
        cls,
        db: Connection,
        contents: Contents,
        settings: Mapping[str, Any],
        device: str,
        earlier: Model | None,
        changed: bool,
    ) -> Self:
        upgraded = upgrade_settings(settings, schema.fact(db, "settings_version"), "The model")
        own = ("method.", "model.")  # the other added settings are those of a run
        spec = ModelSpec.resolve(
            {k: v for k, v in upgraded.items() if k in settings or k.startswith(own)}
        )
        trainee = Trainee.read(db, spec, choose_device(device))
        if len(trainee.counts) != len(contents.classes):
            raise ValueError("its outputs do not match its classes")
        model = cls(spec, contents, Threshold(), trainee)
        if (tuning := contents.tuning) is None:
            return model
        holds = tuning.get("basis") == model.basis
        return cls(
            spec, contents, Threshold(tuning["precision"], tuning["confidence"], holds), trainee
        )

    @property
    def weights(self) -> dict[str, str]:
        parts = self.trainee.learner.modules()
        return next((part.value for part in parts if isinstance(part, WeightsRecord)), {})

    def prepare(
        self, items: Mapping[bytes, Item], framing: Framing, effort: Effort
    ) -> dict[bytes, Features]:
        if effort.ray is not None:
            raise InputError(
                f"{self.spec.name} learns its images in order, so it cannot use --ray. "
                "Leave that out, or use the method slda or ridge."
            )
        digests = list(items)
        found: dict[bytes, Features] = {}
        for rows, pixels in effort.reader.batches(list(items.values()), framing, "Decoding"):
            found |= {digests[row]: {_PIXELS: each} for row, each in zip(rows, pixels, strict=True)}
        return found

    def absorb(
        self, db: Connection, images: np.ndarray, classes: np.ndarray, features: list[Features]
    ) -> None:
        outputs = np.union1d(self.contents.outputs, classes)
        pixels = torch.from_numpy(np.stack([each[_PIXELS] for each in features]))
        labels = torch.from_numpy(np.searchsorted(outputs, classes))
        # Training a copy leaves this model whole if it is interrupted or diverges.
        trainee = copy.deepcopy(self.trainee)
        with exact_arithmetic(trainee.device):
            trainee.train(Batch(pixels, labels), len(outputs))
        trainee.write(db)

    @torch.no_grad()
    def score_and_embed(self, pixels: np.ndarray) -> tuple[Scores, None]:
        device = self.trainee.device
        with exact_arithmetic(device):
            probabilities, familiarity = self._network(torch.from_numpy(pixels).to(device))
        return (probabilities.cpu().numpy(), familiarity.cpu().numpy()), None

    def graph(self) -> Any:
        from everlearn.classifier.export.exported import OUTPUTS
        from everlearn.nn.encoders.tracing import trace

        size = self.spec.framing.size
        network, example = copy.deepcopy(self._network).cpu(), torch.zeros(2, 3, size, size)
        return trace(network, example, ["pixels", *OUTPUTS], any_batch=True)

    @cached_property
    def _network(self) -> nn.Module:
        """From uint8 pixels to probabilities and familiarity."""
        trainee, calibration = self.trainee, self.trainee.calibration
        prototypes = prototypes_of(trainee.sums, trainee.counts)
        calibrator = Calibrator(calibration.scale() or 1, prototypes, calibration.usual_cosines())
        # A learner switches modes as it predicts, so threads need one that stays in evaluation.
        return _Scorer(copy.deepcopy(trainee.learner), calibrator.to(trainee.device)).eval()


class _Scorer(nn.Module):
    def __init__(self, learner: Learner, calibrator: Calibrator) -> None:
        super().__init__()
        self.learner, self.calibrator = learner, calibrator

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.calibrator(self.learner(images), summaries_of(self.learner, images))
