"""A model by a closed-form method. Its file holds sums and embeddings, but no encoder."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.classifier.calibration.cosine import CosineCalibration, held_out_cosines
from everlearn.classifier.calibration.single import SingleScorer, fit_single
from everlearn.classifier.calibration.views import ViewCalibration, ViewScorer
from everlearn.classifier.embedding import Encoding
from everlearn.classifier.index import Index, Key, Row, ranks_of
from everlearn.classifier.journal import Journal
from everlearn.classifier.models.base import Model, State, Threshold, under
from everlearn.classifier.predicting import Scores
from everlearn.classifier.reading import Reader
from everlearn.classifier.spec import ModelSpec
from everlearn.core.errors import InputError
from everlearn.data.sources import Item
from everlearn.learner.closed_form import ClosedFormLearner
from everlearn.nn.closed_form.bursts import HELD_OUT, find_bursts
from everlearn.nn.closed_form.streaming import EmbeddingSample
from everlearn.nn.closed_form.views import HeldOut, ViewHeads
from everlearn.nn.config import refuse_model_settings

# Up to this many images, adding the embeddings up again is quick, and the file is spared the sums.
_SUMS_STORED_ABOVE = 2000
# A few images, each one in a hundred, hardly move the shrinkage and the calibration.
_MOST_UNSETTLED, _IMAGES_FOR_EACH = 50, 100


@dataclass(frozen=True, eq=False)
class ClosedFormModel(Model):
    encoding: Encoding
    summary_width: int
    """The width of an embedding's first part, which cosines are taken of."""
    heads: ViewHeads
    embeddings: Tensor
    """One for each row of the index. A fixed-size model has no rows."""
    sample: EmbeddingSample | None = None
    """A fixed-size model with several views keeps these instead, to weight the views."""
    fitted: CosineCalibration | ViewCalibration | None = None
    """The calibration, if it is known already."""
    unsettled: int = 0
    """How many images the shrinkage and the calibration have yet to follow."""

    @classmethod
    def create(cls, spec: ModelSpec, device: torch.device) -> Self:
        spec = _with_size(spec)
        embedder = _learner(spec).build_embedder(spec.method, spec.model).to(device)
        if not embedder.views:
            raise InputError(f"The encoder {embedder.name!r} has the views summary and edges only.")
        # Written out, so that a later change of defaults cannot change a saved model.
        chosen = {
            "input_size": embedder.size,
            "depths": embedder.depths,
            "views": [*embedder.views],
        }
        settings = {f"method.{key}": value for key, value in chosen.items()}
        spec = spec.changed(settings | {"data.size": embedder.size})
        encoding = Encoding.of(
            spec, device, embedder.record.value | {"revision": embedder.record.revision}
        )
        return cls._empty(
            spec, encoding.loaded(embedder=embedder), embedder.views, embedder.widths[0]
        )

    @classmethod
    def restore(cls, spec: ModelSpec, device: torch.device, state: State) -> Self:
        tensors, metadata = _from_version_1(state) if state[1]["format_version"] == 1 else state
        views, embeddings = metadata["views"], tensors["images.embeddings"]
        index = Index.restore(tensors, metadata)
        if embeddings.shape != (len(index.rows), sum(views.values())):
            raise ValueError("its embeddings do not match its images")
        if tuple(views) != spec.method.views:
            raise ValueError("its embeddings do not match its settings")
        encoding = Encoding.of(spec, device, metadata["encoder"])
        model = cls._empty(spec, encoding, views, metadata["summary_width"])
        model.heads.grow(len(index.classes))
        if sums := under("heads.", tensors):
            model.heads.load_state_dict(sums)
        else:
            model.heads.add(embeddings, index.labels)
        if not model.counts.all():
            raise ValueError("a class has no images")
        if model.sample is not None:
            model.sample.load_state_dict(under("sample.", tensors))
        fitted = ViewCalibration(len(views)) if model.has_views else CosineCalibration()
        if index.classes:
            fitted.load_state_dict(under("calibration.", tensors))
        return replace(model, index=index, embeddings=embeddings, fitted=fitted)

    def state(self) -> State:
        if self.unsettled:
            return self.settled().state()
        tensors, metadata = super().state()
        tensors["images.embeddings"] = self.embeddings
        if self.spec.classifier.fixed_size or len(self.embeddings) > _SUMS_STORED_ABOVE:
            tensors |= self.heads.state_dict(prefix="heads.")
        if self.sample is not None:
            tensors |= self.sample.state_dict(prefix="sample.")
        if self.index.classes:
            tensors |= self.calibration.state_dict(prefix="calibration.")
        return tensors, metadata | {
            "views": self.heads.widths,
            "summary_width": self.summary_width,
            "encoder": self.encoding.pinned(),
        }

    @property
    def counts(self) -> Tensor:
        return self.heads.first.counts

    @property
    def weights(self) -> dict[str, str | None]:
        return {key: getattr(self.encoding, key) for key in ("name", "sha256", "revision")}

    @property
    def has_views(self) -> bool:
        return self.spec.method.views != ("summary",)

    @property
    def view_weights(self) -> dict[str, float]:
        views = self.heads.widths
        if self.index.classes and isinstance(self.calibration, ViewCalibration):
            return dict(zip(views, self.calibration.weights.tolist(), strict=True))
        return dict.fromkeys(views, 1 / len(views))

    def closed_form(self, action: str) -> Self:
        return self

    def updated(self, **fields: Any) -> Self:
        return replace(self, fitted=self.calibration, **fields)

    def after(self, earlier: Model) -> Self:
        if isinstance(earlier, ClosedFormModel) and earlier.encoding == self.encoding:
            return replace(self, encoding=earlier.encoding)
        return self

    def hurried(self, earlier: Model) -> Self:
        before = cast(Self, earlier)
        new = self.embeddings[len(before.embeddings) :]
        unsettled = before.unsettled + len(new)
        few = unsettled <= min(_MOST_UNSETTLED, len(self.embeddings) / _IMAGES_FOR_EACH)
        if not len(new) or not few or self.index.classes != before.index.classes:
            return self
        for view, (head, columns) in zip(self.heads.widths, self.heads.split(new), strict=True):
            head.solve_from(before.heads[view], columns)
        return replace(self, fitted=before.calibration, unsettled=unsettled)

    def settled(self) -> Self:
        if not self.unsettled:
            return self
        # A copy of a head has its sums, and not its solution.
        return replace(self, heads=copy.deepcopy(self.heads), fitted=None, unsettled=0)

    def prepare(
        self, items: Mapping[Key, Item], reader: Reader, journal: Journal | None, ray: str | None
    ) -> dict[Key, np.ndarray]:
        by_digest = {digest: item for (digest, _), item in items.items()}
        found = self.encoding.embed(by_digest, self.spec.framing, reader, journal, ray)
        return {key: found[key[0]] for key in items if key[0] in found}

    def taught(self, lesson: Index, prepared: Mapping[Key, np.ndarray]) -> Self:
        index, new = self.index.joined(lesson)
        if not new:
            return self.updated(index=index)
        rows = [lesson.rows[position] for position in new]
        return self._added(index, torch.from_numpy(np.stack([prepared[row.key] for row in rows])))

    def joined(self, index: Index, embeddings: Tensor) -> Self:
        """The model that was also taught these lessons. It must not be of fixed size."""
        index, new = self.index.joined(index)
        return self._added(index, embeddings[new])

    def merged(self, other: Self) -> Self:
        """The other model must have the same views."""
        if not self.spec.classifier.fixed_size:
            return self.joined(other.index, other.embeddings)
        index, heads = self.index.joined(other.index)[0], copy.deepcopy(self.heads)
        labels, sample = index.numbers(other.index.classes), copy.deepcopy(self.sample)
        heads.grow(len(index.classes))
        for view in heads.widths:
            heads[view].absorb(other.heads[view], labels)
        if sample is None or other.sample is None:
            return replace(
                self, index=index, heads=heads, fitted=self._absorbing(other.calibration)
            )
        embeddings, theirs, ranks = other.sample.filled()
        sample.add(embeddings, labels[theirs], ranks)
        return replace(self, index=index, heads=heads, sample=sample, fitted=None)

    def rewritten(self, rows: Iterable[Row | None]) -> Self:
        """Start again from the embeddings that remain: subtracting would leave rounding behind."""
        index, kept = self.index.rewritten(rows)
        heads = _learner(self.spec).build_heads(self.spec.method, self.heads.widths, self._seed)
        embeddings = self.embeddings[kept]
        heads.grow(len(index.classes))
        heads.add(embeddings, index.labels)
        return self._with(index, heads, embeddings)

    def narrowed(self, views: Sequence[str]) -> Self:
        """The model with only these of its views."""
        if tuple(views) == self.spec.method.views:
            return self
        spec, widths = self.spec.changed({"method.views": views}), self.heads.widths
        columns = torch.cat([torch.full([widths[view]], view in views) for view in widths])
        heads = ViewHeads({view: widths[view] for view in views}, lambda _, view: self.heads[view])
        encoding = replace(self.encoding, views=spec.method.views)
        embeddings = torch.from_numpy(self.embeddings[:, columns].numpy().astype(encoding.dtype))
        model = replace(
            self, spec=spec, encoding=encoding, heads=heads, embeddings=embeddings, fitted=None
        )
        if views[0] != next(iter(widths)):
            model = replace(model, summary_width=widths[views[0]])
        if self.sample is None:
            return model
        sample = copy.deepcopy(self.sample)
        sample.embeddings = sample.embeddings[:, columns]
        if model.has_views:
            return replace(model, sample=sample)
        return replace(model, sample=None, fitted=model._fit(*sample.filled()))

    @cached_property
    def calibration(self) -> CosineCalibration | ViewCalibration:
        if self.fitted is not None:
            return self.fitted
        if self.sample is not None:
            return self._fit(*self.sample.filled())
        return self._fit(self.embeddings, self.index.labels, self.index.ranks)

    @cached_property
    def scorer(self) -> SingleScorer | ViewScorer:
        """From embeddings to probabilities and familiarity."""
        if isinstance(self.calibration, ViewCalibration):
            return ViewScorer(self.heads, self.calibration, self.summary_width)
        return SingleScorer(self.heads, self.calibration, self.summary_width)

    def network(self) -> nn.Module:
        return nn.Sequential(self.encoding.embedder, self.scorer)

    def bursts(self, wanted: Tensor | None = None) -> Tensor:
        """Each row's group of near-duplicates. Only the groups of `wanted` rows, if given."""
        return find_bursts(self.heads, self.embeddings, self.index.labels, self.index.ranks, wanted)

    def folds(self, bursts: Tensor) -> Tensor:
        """The groups to leave out. A burst that is a whole class must be split into its images."""
        whole = bursts.bincount()[bursts] == self.counts[self.index.labels]
        return torch.arange(len(bursts)).where(whole, bursts)

    def cross_validate(self, groups: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Rows, with their logits and familiarity had their group not been taught."""
        summaries = self.embeddings[:, : self.summary_width]
        for each in self.heads.held_out(self.embeddings, self.index.labels, groups):
            cosines = held_out_cosines(self.heads.first, each, summaries)
            yield each.rows, *self.scorer.score_held_out(each, cosines)

    @classmethod
    def _empty(
        cls, spec: ModelSpec, encoding: Encoding, views: Mapping[Any, int], summary_width: int
    ) -> Self:
        width = sum(views.values())
        heads = _learner(spec).build_heads(spec.method, views, spec.classifier.seed)
        embeddings = torch.from_numpy(np.zeros((0, width), encoding.dtype))
        sampled = spec.classifier.fixed_size and spec.method.views != ("summary",)
        sample = EmbeddingSample(width) if sampled else None
        basics = spec, encoding.device, Index(), Threshold()
        return cls(*basics, encoding, summary_width, heads, embeddings, sample)

    @property
    def _seed(self) -> int:
        return self.spec.classifier.seed

    def _with(self, index: Index, heads: ViewHeads, embeddings: Tensor) -> Self:
        return replace(
            self, index=index, heads=heads, embeddings=embeddings, fitted=None, unsettled=0
        )

    def _added(self, index: Index, embeddings: Tensor) -> Self:
        """`embeddings` belong to the rows that `index` has after this model's own."""
        new, heads = slice(len(self.index.rows), None), copy.deepcopy(self.heads)
        labels = index.labels[new]
        heads.grow(len(index.classes))
        heads.add(embeddings, labels)
        if not self.spec.classifier.fixed_size:
            embeddings = torch.cat([self.embeddings, embeddings])
            return self._with(index, heads, embeddings)
        model = replace(self, index=Index(index.classes), heads=heads, fitted=None)
        ranks = ranks_of([row.digest for row in index.rows])
        if (
            sample := copy.deepcopy(self.sample)
        ) is None:  # these embeddings will not be here later
            return replace(model, fitted=self._absorbing(model._fit(embeddings, labels, ranks)))
        sample.add(embeddings, labels, ranks)
        return replace(model, sample=sample)

    def _fit(
        self, embeddings: Tensor, labels: Tensor, ranks: Tensor
    ) -> CosineCalibration | ViewCalibration:
        """Ranks choose the images to hold out, so order plays no part."""
        groups = find_bursts(self.heads, embeddings, labels, ranks, ranks.argsort()[:HELD_OUT])
        held_out: list[HeldOut] = list(self.heads.held_out(embeddings, labels, groups))
        summaries = embeddings[:, : self.summary_width]
        if self.has_views:
            return ViewCalibration.fit(self.heads, held_out, summaries)
        return fit_single(self.heads.first, held_out, summaries)

    def _absorbing(self, other: Any) -> CosineCalibration:
        calibration = cast(CosineCalibration, copy.deepcopy(self.calibration))
        calibration.absorb(other)
        return calibration

    def _scoring(self) -> Callable[[np.ndarray], Scores]:
        encoding, scorer = self.encoding, self.scorer

        def score(pixels: np.ndarray) -> Scores:
            probabilities, familiarity = scorer(encoding(pixels))
            return probabilities.numpy(), familiarity.numpy()

        return score


def _from_version_1(state: State) -> State:
    """Its one embedding is the summary view."""
    tensors, metadata = state
    return {key.replace("head.", "heads.summary."): t for key, t in tensors.items()}, metadata | {
        "views": {"summary": sum(metadata["widths"])},
        "summary_width": metadata["widths"][0],
        "encoder": {"sha256": metadata["encoder_sha256"]},
    }


def _learner(spec: ModelSpec) -> type[ClosedFormLearner]:
    return cast(type[ClosedFormLearner], spec.learner)


def _with_size(spec: ModelSpec) -> ModelSpec:
    """Settle the input size, after refusing the settings that would do nothing."""
    name = spec.learner.name
    refuse_model_settings(name, spec.model, ("width", "norm", "stem"), "it trains no network")
    refuse_model_settings(name, spec.model, ["backbone"], "a classifier names it in model.encoder")
    if spec.classifier.epochs not in (None, 1):
        raise InputError(f"{name} learns all it can in one pass. Unset classifier.epochs.")
    sizes = {size for size in (spec.data.size, spec.method.input_size) if size}
    if len(sizes) > 1:
        raise InputError("data.size and method.input_size are the same size here. Set one.")
    if not sizes and spec.classifier.fast:
        in_patches_of_14 = any(word in str(spec.model.encoder) for word in ("dinov2", "patch14"))
        sizes = {126 if in_patches_of_14 else 128}
    return spec.changed({"method.input_size": min(sizes, default=None)})
