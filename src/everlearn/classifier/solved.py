"""A classifier by a closed-form method. Its file holds sums and embeddings, but no encoder."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.classifier.calibration import Calibration, Judge, closeness, prototypes_of
from everlearn.classifier.encoding import Embeddings, Journal, encode
from everlearn.classifier.model import Example, Model, under
from everlearn.classifier.reading import Skipped
from everlearn.classifier.recipe import WEIGHTS_KEY, Recipe
from everlearn.core.errors import InputError
from everlearn.data.sources import Item
from everlearn.learner.closed_form import ClosedFormLearner, SolvedHead, build_embedder
from everlearn.nn.encoders.embedder import Embedder

_FOLDS = 5
_HELD_OUT = 2500


class SolvedModel(Model):
    def __init__(
        self, recipe: Recipe, device: torch.device, widths: Sequence[int], sha256: str
    ) -> None:
        """`widths` are those of an embedding's parts, and `sha256` names the encoder's weights."""
        super().__init__(recipe, device)
        self.widths, self.sha256 = list(widths), sha256
        kind = cast(type[ClosedFormLearner], recipe.kind)
        self.head = kind.Head(recipe.method, sum(widths), recipe.classifier.seed)
        self.embeddings = torch.zeros(0, sum(widths))
        self.encode: Callable[..., Iterator[Embeddings]] = encode
        self._embedder: Embedder | None = None
        self._calibrated = True

    @classmethod
    def create(cls, recipe: Recipe, device: torch.device) -> Self:
        sizes = {size for size in (recipe.data.size, recipe.method.input_size) if size}
        if len(sizes) > 1:
            raise InputError("data.size and method.input_size are the same size here. Set one.")
        recipe = recipe.changed({"method.input_size": min(sizes, default=None)})
        embedder = build_embedder(recipe.method, recipe.model).to(device)
        # Written out, so that a later change of defaults cannot change a saved model.
        chosen = {"method.input_size": embedder.size, "method.depths": embedder.depths}
        recipe = recipe.changed({**chosen, "data.size": embedder.size})
        model = cls(recipe, device, embedder.widths, embedder.record.value["sha256"])
        model._embedder = embedder
        return model

    @classmethod
    def restore(cls, recipe: Recipe, device: torch.device, metadata: Mapping[str, Any]) -> Self:
        return cls(recipe, device, metadata["widths"], metadata["encoder_sha256"])

    @property
    def counts(self) -> Tensor:
        return self.head.counts

    @property
    def weights(self) -> dict[str, str]:
        return {"name": str(self.recipe.model.encoder), "sha256": self.sha256}

    @property
    def embedder(self) -> Embedder:
        if self._embedder is None:
            embedder = build_embedder(self.recipe.method, self.recipe.model)
            record = embedder.record.value
            if record["sha256"] != self.sha256:
                raise InputError(
                    f"The model needs the weights of {embedder.name} with SHA-256 {self.sha256}, "
                    f"but {record['source']} holds others. Give them with {WEIGHTS_KEY}=FILE."
                )
            self._embedder = embedder.to(self.device)
        return self._embedder

    def learn(
        self, lessons: Mapping[Example, Item], skipped: Skipped, journal: Journal
    ) -> list[Example]:
        found = self.embed({key: item for (key, _), item in lessons.items()}, skipped, journal)
        examples = [example for example in lessons if example[0] in found]
        if examples:
            with self._all_or_nothing():
                self.add(examples, torch.stack([found[digest] for digest, _ in examples]))
        return examples

    def embed(
        self, items: Mapping[bytes, Item], skipped: Skipped, journal: Journal
    ) -> Mapping[bytes, Tensor]:
        """Embeddings by digest, for every readable item. Only what `journal` lacks is encoded."""
        method = self.recipe.method
        identity = [self.recipe.model.encoder, self.sha256, method.input_size, method.depths]
        journal.open(json.dumps(identity), sum(self.widths))
        if missing := {key: item for key, item in items.items() if key not in journal.embeddings}:
            journal.extend(self.encode(missing, self.embedder, skipped))
        return journal.embeddings

    def add(self, examples: Sequence[Example], embeddings: Tensor) -> None:
        """Learn examples that are not in the ledger, from their embeddings."""
        labels = self.enter(examples)
        self.head.grow(len(self.classes))
        self.head.add(embeddings, labels)
        if self.recipe.classifier.fixed_size:  # these embeddings will not be here later
            self._hold_out([digest for digest, _ in examples], embeddings, labels)
        else:
            self.embeddings = torch.cat([self.embeddings, embeddings])
            self._calibrated = False

    def require_removal(self) -> None:
        if self.recipe.classifier.fixed_size:
            raise InputError(
                "A fixed-size model cannot forget exactly, because it keeps no embeddings. "
                "Teach a new model without those images."
            )

    def forget(self, keep: Tensor) -> None:
        """Start again from the embeddings that remain: subtracting would leave rounding behind."""
        examples = [row for row, kept in zip(self.examples(), keep.tolist(), strict=True) if kept]
        embeddings = self.embeddings[keep]
        with self._all_or_nothing():
            self.classes, self.digests = [], []
            self.labels, self.embeddings = self.labels[:0], self.embeddings[:0]
            self.head.clear()
            self.add(examples, embeddings)

    def require_merging(self) -> None:
        pass

    def merge(self, other: Self) -> None:
        with self._all_or_nothing():
            if self.recipe.classifier.fixed_size:
                self.classes, labels = self.number(other.classes)
                self.head.grow(len(self.classes))
                self.head.absorb(other.head, labels)
                self.calibration.absorb(other.calibration)
            else:
                known, theirs = set(self.examples()), other.examples()
                rows = [row for row, example in enumerate(theirs) if example not in known]
                self.add([theirs[row] for row in rows], other.embeddings[rows])

    def scorer(self) -> nn.Module:
        return nn.Sequential(self.embedder, self.embedding_scorer().to(self.device))

    def embedding_scorer(self) -> nn.Module:
        self._calibrate()
        scale = self.calibration.scale() or self._scale_from_means()
        judge = Judge(scale, self._prototypes(self.head), self.calibration.usual_closeness())
        return _EmbeddingScorer(self.head, judge, self.widths[0])

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        self._calibrate()
        tensors, metadata = super().state()
        tensors |= {"images.embeddings": self.embeddings, **self.head.state_dict(prefix="head.")}
        return tensors, {**metadata, "widths": self.widths, "encoder_sha256": self.sha256}

    def load_state(self, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
        super().load_state(tensors, metadata)
        self.head.grow(len(self.classes))
        self.head.load_state_dict(under("head.", tensors))
        self.embeddings = tensors["images.embeddings"].view(len(self.digests), sum(self.widths))

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A notebook lives on after Ctrl-C, and would save a ledger out of step with its sums."""
        changed_in_place = {
            "digests": list(self.digests),
            "head": copy.deepcopy(self.head),
            "calibration": copy.deepcopy(self.calibration),
        }
        before = vars(self) | changed_in_place
        try:
            yield
        except BaseException:
            vars(self).update(before)
            raise

    def _calibrate(self) -> None:
        if not self._calibrated:
            self.calibration = Calibration()
            self._hold_out(self.digests, self.embeddings, self.labels)
            self._calibrated = True

    def _hold_out(self, digests: Sequence[bytes], embeddings: Tensor, labels: Tensor) -> None:
        """Cross-validate. Digests choose the sample and its folds, so order plays no part."""
        keys = np.array([int.from_bytes(digest[:7]) for digest in digests], dtype=np.int64)
        sampled = keys <= np.sort(keys)[:_HELD_OUT].max(initial=0)
        for fold in range(_FOLDS):
            rows = torch.from_numpy(np.flatnonzero(sampled & (keys % _FOLDS == fold)))
            if not len(rows):
                continue
            head = self.head.without(embeddings[rows], labels[rows])
            rows = rows[head.counts[labels[rows]] > 0]
            logits, summaries = head(embeddings[rows]), embeddings[rows, : self.widths[0]]
            self.calibration.add_scores(logits, labels[rows])
            self.calibration.add_closeness(closeness(logits, summaries, self._prototypes(head)))

    def _scale_from_means(self) -> float:
        """With one image a class nothing can be held out, so the taught images must serve."""
        calibration = Calibration()
        logits = F.linear(self.head.sums / self.counts[:, None], *self.head.solution())
        calibration.add_scores(logits, torch.arange(len(logits)))
        return calibration.scale() or 1.0

    def _prototypes(self, head: SolvedHead) -> Tensor:
        return prototypes_of(head.sums[:, : self.widths[0]], head.counts)


class _EmbeddingScorer(nn.Module):
    """The solved head in float32, which every device and ONNX runtime has."""

    weight: Tensor
    bias: Tensor

    def __init__(self, head: SolvedHead, judge: Judge, summary_width: int) -> None:
        super().__init__()
        self.head, self.judge, self.summary_width = head, judge, summary_width
        for name, tensor in zip(("weight", "bias"), head.solution(), strict=True):
            self.register_buffer(name, tensor.float())

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        logits = F.linear(self.head.features(embeddings), self.weight, self.bias)
        return self.judge(logits, embeddings[:, : self.summary_width])
