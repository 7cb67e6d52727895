"""Why a model gave an answer: the nearest taught images, and where the evidence lies."""

from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any

import numpy as np
from PIL import Image

from everlearn.classifier.closed_form import ClosedFormModel, closed_form
from everlearn.classifier.reading import Framing, unlabelled
from everlearn.classifier.results import Neighbour, Prediction
from everlearn.classifier.session import Session
from everlearn.core.errors import InputError
from everlearn.data.items import Item
from everlearn.store.contents import read_images

_ROWS_AT_ONCE = 4096
_PICTURE_PIXELS = 768
_HEAT = np.array([[255, 40, 0], [255, 235, 60]], dtype=np.float32)


@dataclass(frozen=True)
class Explanation:
    prediction: Prediction
    label: str
    """The class that the heat map shows the evidence for."""
    neighbours: list[Neighbour]
    heat_map: list[list[float]]
    """Rows from the top, from 0 to 1. It covers the crop, if the model has one."""
    crop: tuple[float, ...] | None = None
    white_level: float | None = None

    def picture(self, image: Any) -> Image.Image:
        """The explained image, dimmed, and glowing where the evidence is."""
        region = Framing(_PICTURE_PIXELS, self.crop, self.white_level).region(
            one_item(image), _PICTURE_PIXELS
        )
        zoom = _PICTURE_PIXELS / max(region.size)
        size = max(1, round(zoom * region.width)), max(1, round(zoom * region.height))
        grid = Image.fromarray(np.array(self.heat_map, dtype=np.float32))
        heat = np.asarray(grid.resize(size, Image.Resampling.BICUBIC)).clip(0, 1)[..., None]
        pixels = np.asarray(region.resize(size, Image.Resampling.BICUBIC)) * (0.55 + 0.45 * heat)
        colour = _HEAT[0] + heat * (_HEAT[1] - _HEAT[0])
        return Image.fromarray((pixels + 0.55 * heat * (colour - pixels)).astype(np.uint8))


def one_item(image: Any) -> Item:
    items = unlabelled(image)
    if len(items) != 1:
        raise InputError(f"explain takes one image, and was given {len(items):,}.")
    return items[0]


def explain(
    session: Session, item: Item, label: Any, neighbours: int, top: int, heat_map: bool, crop: Any
) -> Explanation:
    model = closed_form(session.model, "explain an answer")
    predictor = model.predictor.within(crop)
    name = None if label is None else model.known_class(label)
    pixels = predictor.framing.pixels(item).copy()
    scores, (embedding,) = model.score_and_embed(pixels[None])
    (prediction,) = predictor.answers([item.name], scores, top)
    name, heat, near = name or prediction.top[0].label, [], []
    if heat_map:
        gradient = model.scorer.gradient(embedding, list(model.classes).index(name))
        heat = model.embedder.encoder.evidence(pixels, gradient).tolist()
    if neighbours:
        with session.reading() as (db, current):
            if current.encoding_id == model.encoding_id:
                near = _nearest(db, closed_form(current, "explain"), embedding, neighbours)
    framing = predictor.framing
    return Explanation(prediction, name, near, heat, framing.crop, framing.white)


def _nearest(
    db: Connection, model: ClosedFormModel, embedding: np.ndarray, count: int
) -> list[Neighbour]:
    taught = model.contents.taught
    if not len(taught):
        return []
    query, cosines = model.scorer.unit_vectors(embedding[None])[0], np.zeros(len(taught))
    for start in range(0, len(taught), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        cosines[rows] = model.scorer.unit_vectors(model.embeddings(db, rows)) @ query
    best = np.argsort(-cosines, kind="stable")[:count]
    images = read_images(db, taught["image"][best])
    found = zip(taught["image"][best].tolist(), model.contents.names_of(taught[best]), strict=True)
    return [
        Neighbour(images[image].name, images[image].path, label, cosine)
        for (image, label), cosine in zip(found, cosines[best].tolist(), strict=True)
    ]
