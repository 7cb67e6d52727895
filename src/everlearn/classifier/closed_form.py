"""The default kind of model: a frozen encoder, and heads that are solved from sums."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from sqlite3 import Connection
from typing import Any, Self

import numpy as np

from everlearn.classifier import fitting
from everlearn.classifier.embedding import Embedder
from everlearn.classifier.fitting import Groups, Summed, ranks_of
from everlearn.classifier.fixed_size import FixedSums
from everlearn.classifier.model import Effort, Features, Model, Threshold
from everlearn.classifier.predicting import Scores
from everlearn.classifier.reading import Framing
from everlearn.classifier.spec import ModelSpec
from everlearn.classifier.upkeep.threshold import follow
from everlearn.data.items import Item
from everlearn.encoders.encoding import Encoding
from everlearn.encoders.factory import describe
from everlearn.heads.calibration import RECIPE, Calibration
from everlearn.heads.duplicates import choose_held_out
from everlearn.heads.scorer import Scorer
from everlearn.heads.sums import Sums
from everlearn.store import schema
from everlearn.store.contents import Contents
from everlearn.store.features import EMBEDDING


@dataclass(frozen=True, eq=False)
class ClosedFormModel(Model):
    embedder: Embedder
    groups: Groups
    summed: Summed
    calibration: Calibration | None
    """None while there are no classes."""

    @classmethod
    def create(cls, db: Connection, spec: ModelSpec, device: str) -> None:
        method, model = spec.method, spec.model
        size, fast = spec.data.size or method.input_size, spec.classifier.fast
        encoding = describe(
            model.encoder, model.encoder_weights, size, method.depths, method.views, fast
        )
        # Written out, so that a later change of defaults cannot change a saved model.
        chosen = {
            "data.size": encoding.size,
            "method.input_size": encoding.size,
            "method.depths": encoding.depths,
            "method.views": list(encoding.views),
        }
        settings = spec.changed(chosen).settings()
        schema.set_facts(db, {"settings": settings, "encoding": asdict(encoding)})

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
        spec, encoding = ModelSpec.resolve(settings), Encoding(**schema.fact(db, "encoding"))
        embedder = Embedder.shared(encoding, spec.model.encoder_weights, device)
        before = earlier if isinstance(earlier, cls) and earlier._is_like(spec, encoding) else None
        stored = schema.fact(db, "fit")
        is_fitted = not changed and stored is not None and stored["recipe"] == RECIPE

        if is_fitted:
            groups = Groups.read(db, contents)
        else:
            groups = Groups.find(db, contents, embedder, before.groups if before else None)
        empty = Sums.empty(spec.method, encoding.views, spec.classifier.seed)
        if spec.classifier.fixed_size:
            fixed = FixedSums.read(db, empty, encoding.width)
            summed = fitting.nothing(fixed.sums)
        else:
            # Sums from before an erasure hold the rounding errors of what was erased.
            is_clean = before is not None and before.contents.erasures == contents.erasures
            start = before.summed if before and is_clean else None
            summed = fitting.add_up(db, groups, embedder, empty, start)
        model = cls(spec, contents, Threshold(), embedder, groups, summed, None)

        if is_fitted and contents.classes:
            calibration = Calibration.from_json(stored["calibration"])
            return replace(
                model, calibration=calibration, threshold=Threshold(*stored["threshold"])
            )
        if contents.classes:
            model = replace(model, calibration=model._calibrate(db, before))
        model = replace(model, threshold=follow(db, model))
        if changed:
            model._store_fit(db)
        return model

    @cached_property
    def scorer(self) -> Scorer:
        self.require_classes()
        assert self.calibration is not None
        return Scorer(self.summed.sums, self.calibration)

    @property
    def weights(self) -> dict[str, str | None]:
        return {key: getattr(self.embedder.encoding, key) for key in ("name", "sha256", "revision")}

    @property
    def view_weights(self) -> dict[str, float]:
        views = self.embedder.encoding.views
        if self.calibration is None:
            return dict.fromkeys(views, 1 / len(views))
        return dict(self.calibration.view_weights)

    def prepare(
        self, items: Mapping[bytes, Item], framing: Framing, effort: Effort
    ) -> dict[bytes, Features]:
        found = self.embedder.to_store(items, framing, effort)
        return {digest: {EMBEDDING: embedding} for digest, embedding in found.items()}

    def absorb(
        self, db: Connection, images: np.ndarray, classes: np.ndarray, features: list[Features]
    ) -> None:
        embeddings = np.stack([each[EMBEDDING] for each in features])
        self.fixed_sums(db).plus(embeddings, classes, ranks_of(images)).write(db)

    def score_and_embed(self, pixels: np.ndarray) -> tuple[Scores, np.ndarray]:
        embeddings = self.embedder(pixels)
        return self.scorer(embeddings), embeddings

    def near_duplicates(self, embeddings: Any, labels: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return fitting.groups_within_classes(embeddings, labels, ranks, self.summed.sums.widths)

    def graph(self) -> Any:
        from everlearn.classifier.export.scorer import scorer_graph
        from everlearn.classifier.export.writer import joined

        return joined(self.embedder.encoder.graph(), scorer_graph(self.scorer))

    def embeddings(self, db: Connection, rows: Any = slice(None)) -> np.ndarray:
        """Of these rows of `contents.taught`."""
        return self.embedder.stored(db, self.contents.taught["reading"][rows])

    def fixed_sums(self, db: Connection) -> FixedSums:
        return FixedSums.read(db, self.summed.sums, self.embedder.encoding.width)

    def _is_like(self, spec: ModelSpec, encoding: Encoding) -> bool:
        """Whether the same embeddings would give it the same sums."""
        own = self.spec.method, self.spec.classifier, self.embedder.encoding
        return own == (spec.method, spec.classifier, encoding)

    def _calibrate(self, db: Connection, before: "ClosedFormModel | None") -> Calibration:
        sums, contents = self.summed.sums, self.contents
        if before is not None and before.calibration is not None and before.summed.sums is sums:
            return before.calibration
        if self.spec.classifier.fixed_size:
            sample = self.fixed_sums(db)
            embeddings, labels = sample.embeddings, np.searchsorted(sample.classes, sample.labels)
            groups = self.near_duplicates(embeddings, labels, sample.ranks)
            return Calibration.fit(sums, embeddings, labels, groups, np.ones(len(labels)))
        labels, groups, weights = contents.targets, self.groups.numbers, self.groups.weights
        rows = choose_held_out(labels, groups, ranks_of(contents.taught["image"]))
        embeddings = self.embeddings(db, rows)
        return Calibration.fit(sums, embeddings, labels[rows], groups[rows], weights[rows])

    def _store_fit(self, db: Connection) -> None:
        calibration = self.calibration and self.calibration.to_json()
        fit = {"recipe": RECIPE, "calibration": calibration, "threshold": self.threshold}
        schema.set_facts(db, {"fit": fit})
        self.groups.write(db)
        if not self.spec.classifier.fixed_size:
            fitting.keep_checkpoint(db, self.summed)


def closed_form(model: Model, action: str) -> ClosedFormModel:
    """The model, unless it is a trained one, which cannot do `action`."""
    model.require_closed_form(action)
    assert isinstance(model, ClosedFormModel)
    return model


def editable(model: Model, action: str) -> ClosedFormModel:
    """The same, if it also keeps each image's embedding."""
    model.require_editable(action)
    return closed_form(model, action)
