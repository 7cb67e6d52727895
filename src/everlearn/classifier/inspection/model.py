"""A classifier whose classes are products, each with a memory of its good images' patches."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from sqlite3 import Connection
from typing import Any, NamedTuple, Self

import numpy as np

from everlearn.classifier.closed_form import ClosedFormModel
from everlearn.classifier.errors import CannotEdit
from everlearn.classifier.inspection.inspector import Inspector, Look, each_framed
from everlearn.classifier.model import Effort, Features, Model
from everlearn.classifier.reading import Framing, Reader
from everlearn.classifier.spec import ModelSpec
from everlearn.data.items import Item
from everlearn.encoders.encoding import Encoding
from everlearn.encoders.factory import load_patch_encoder
from everlearn.encoders.patches import Detail, PatchEncoder
from everlearn.heads.good_scores import ENOUGH_IMAGES, FALSE_REJECTS, GoodScores
from everlearn.heads.patches import KEPT, PatchMemory, image_score, keep, key_of
from everlearn.store import schema
from everlearn.store.contents import ALL_CLASSES, Contents
from everlearn.store.features import read_features

PATCHES = "patches"
MOST_IMAGES = 4000
"""Of a class, only this many of the latest images are held in memory."""

# A small square tells products apart, which leaves the time to the patches.
_SQUARE, _DETAIL, _FAST_DETAIL = 126, 336, 224


class Product(NamedTuple):
    images: np.ndarray
    """The id of each image in `memory`."""
    readings: np.ndarray
    memory: PatchMemory
    good: GoodScores


@dataclass(frozen=True, eq=False)
class InspectingModel(ClosedFormModel):
    products: dict[str, Product] = field(default_factory=dict)
    """In the order of `classes`."""

    @classmethod
    def create(cls, db: Connection, spec: ModelSpec, device: str) -> None:
        options = spec.classifier
        detail = options.inspect_size or (_FAST_DETAIL if options.fast else _DETAIL)
        square = spec.data.size or spec.method.input_size or _SQUARE
        sizes = {"data.size": square, "classifier.inspect_size": detail}
        super().create(db, spec.changed(sizes), device)
        encoding = Encoding(**schema.fact(db, "encoding"))
        load_patch_encoder(encoding, spec.model.encoder_weights, detail)  # or refuse the encoder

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
        model = super().open(db, contents, settings, device, earlier, changed)
        is_alike = isinstance(earlier, cls) and earlier.embedder is model.embedder
        known = list(earlier.products.values()) if is_alike and isinstance(earlier, cls) else []
        fitted = schema.fact(db, "good scores") or {}
        products = {name: model._product(db, name, known, fitted) for name in contents.classes}
        if changed:
            fitted = {_signature(each.readings): each.good for each in products.values()}
            schema.set_facts(db, {"good scores": fitted})
        return replace(model, products=products)

    def prepare(
        self, items: Mapping[bytes, Item], framing: Framing, effort: Effort
    ) -> dict[bytes, Features]:
        # The patches take most of the time, so only they report progress.
        reader = Reader(effort.reader.strict)
        found = super().prepare(items, framing, effort._replace(reader=reader))
        effort.reader.skipped |= reader.skipped

        identity, cache = f"{PATCHES} {self.embedder.identity(framing)}", effort.cache
        kept = cache.read(identity, found) if cache else {}
        missing = [digest for digest in found if digest not in kept]
        wanted = [items[digest] for digest in missing]
        for row, data in each_framed(wanted, framing, effort.reader, "Keeping patches", self._kept):
            kept[missing[row]] = data
            if cache:
                cache.add(identity, {missing[row]: data})
        return {
            digest: found[digest] | {PATCHES: np.frombuffer(data, np.int8)}
            for digest, data in kept.items()
        }

    @property
    def patch_encoder(self) -> PatchEncoder:
        assert self.spec.framing.detail is not None
        return self.embedder.patch_encoder(self.spec.framing.detail)

    @property
    def predictor(self) -> Inspector:
        return Inspector(**vars(super().predictor), look=self.look)

    def look(self, square: np.ndarray, detail: Detail, name: str | None = None) -> Look:
        """Compare an image with the good images of the class `name`, or else of its best class."""
        scores, embeddings = self.score_and_embed(square[None])
        name = name or list(self.classes)[scores[0].argmax()]
        patches = self.patch_encoder(detail)
        found = self.products[name].memory.scores(key_of(embeddings[0]), patches.vectors)
        found /= self.limit(name)
        return Look(scores, image_score(found), patches.on_map(found), embeddings[0])

    def false_rejects(self, name: str) -> float:
        """The share of this class's good parts that may be rejected."""
        tuned = self.contents.false_rejects
        return tuned.get(self.contents.class_ids[name]) or tuned.get(ALL_CLASSES) or FALSE_REJECTS

    def limit(self, name: str) -> float:
        """The score that is an anomaly of 1."""
        return self.products[name].good.threshold(self.false_rejects(name))

    @property
    def thresholds(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "score": self.limit(name),
                "false_rejects": self.false_rejects(name),
                "different_images": product.good.images,
                "enough_images": product.good.images >= ENOUGH_IMAGES,
            }
            for name, product in self.products.items()
        }

    def graph(self) -> Any:
        from everlearn.classifier.export.inspection import inspection_graph

        return inspection_graph(super().graph(), self)

    def _kept(self, _: np.ndarray, detail: Detail) -> bytes:
        return keep(self.patch_encoder(detail).vectors).tobytes()

    def _product(
        self, db: Connection, name: str, known: list[Product], fitted: Mapping[str, Any]
    ) -> Product:
        """What `known` holds is not read again, and what is `fitted` is not fitted again."""
        taught = self.contents.taught
        rows = taught[taught["class"] == self.contents.class_ids[name]]
        rows = np.sort(np.sort(rows, order=["turn", "image"])[-MOST_IMAGES:], order="image")
        readings = rows["reading"]
        held: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for product in known:
            if np.array_equal(product.readings, readings):
                return product
            pairs = zip(product.memory.keys, product.memory.kept, strict=True)
            held.update(zip(product.readings.tolist(), pairs, strict=True))

        new = np.array([each for each in readings.tolist() if each not in held], np.int64)
        embeddings, patches = (
            self.embedder.stored(db, new),
            read_features(db, PATCHES, new.tolist()),
        )
        for reading, embedding, data in zip(new.tolist(), embeddings, patches, strict=True):
            held[reading] = key_of(embedding), np.frombuffer(data, np.int8).reshape(KEPT, -1)
        keys, kept = zip(*(held[reading] for reading in readings.tolist()), strict=True)
        memory = PatchMemory(np.stack(keys), kept)
        stored = fitted.get(_signature(readings))
        good = GoodScores(*stored) if stored else GoodScores.fit(memory.held_out_scores())
        return Product(rows["image"], readings, memory, good)


def inspecting(model: Model, action: str) -> InspectingModel:
    if not isinstance(model, InspectingModel):
        raise CannotEdit(f"Only a model that was made with --inspect can {action}.")
    return model


def _signature(readings: np.ndarray) -> str:
    return hashlib.sha256(readings.astype("<i8").tobytes()).hexdigest()[:16]
