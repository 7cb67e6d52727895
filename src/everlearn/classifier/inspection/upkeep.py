"""Explaining a verdict, and finding defective parts among those that were taught as good."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from everlearn.classifier.inspection.inspector import framed
from everlearn.classifier.inspection.model import inspecting
from everlearn.classifier.reading import Framing
from everlearn.classifier.results import Inspection, Neighbour, Suspect
from everlearn.classifier.session import Session
from everlearn.classifier.upkeep import audit as labels
from everlearn.classifier.upkeep.explanation import Explanation, one_item
from everlearn.core.errors import InputError
from everlearn.data.items import Item
from everlearn.encoders.session import on_all_cores
from everlearn.heads.patches import key_of
from everlearn.store.contents import ImageRecord, read_images

DEFECTIVE = "defective"

# The anomalies at which the map starts to glow, and at which it may be fully lit.
_DARK, _BRIGHT = 0.6, 1.3
_GAP = 8


@dataclass(frozen=True)
class AnomalyMap(Explanation):
    prediction: Inspection

    def picture(self, image: Any) -> Image.Image:
        """The image with its map and spots, and beside it the most similar good image.

        That one is left out if its file is no longer where it was taught from.
        """
        picture = super().picture(image)
        for spot in self.prediction.spots:
            box = np.multiply(spot.box, picture.size * 2).tolist()
            ImageDraw.Draw(picture).rectangle(box, outline="white", width=2)
        if (good := self._good_image(picture.height)) is None:
            return picture
        width = min(round(good.width * picture.height / good.height), 2 * picture.width)
        both = Image.new("RGB", (picture.width + _GAP + width, picture.height), "white")
        both.paste(picture)
        both.paste(good.resize((max(1, width), picture.height)), (picture.width + _GAP, 0))
        return both

    def _good_image(self, size: int) -> Image.Image | None:
        if not self.neighbours or not Path(path := self.neighbours[0].path or "").is_file():
            return None
        with suppress(InputError):
            item = one_item(path)
            if item.digest().hex().startswith(self.neighbours[0].id):
                return Framing(size, self.crop, self.white_level).region(item, size)
        return None


def explain(
    session: Session, item: Item, label: Any, neighbours: int, top: int, heat_map: bool, crop: Any
) -> AnomalyMap:
    model = inspecting(session.model, "draw an anomaly map")
    inspector = model.predictor.within(crop)
    name, framing = None if label is None else model.known_class(label), inspector.framing
    look = model.look(*framed(framing, item), name)
    answer = inspector.verdict(item.name, look, top)
    name = name or answer.top[0].label

    assert look.embedding is not None
    product, key = model.products[name], key_of(look.embedding)
    similarities = product.memory.keys @ key
    best = np.argsort(-similarities, kind="stable")[:neighbours]
    images: dict[int, ImageRecord] = {}
    if neighbours:
        with session.reading() as (db, _):
            images = read_images(db, product.images[best])
    cosines = similarities[best].tolist()
    near = [
        Neighbour(images[image].name, images[image].path, name, cosine)
        for image, cosine in zip(product.images[best].tolist(), cosines, strict=True)
        if image in images
    ]
    # The worst patch stays the map's peak, but a good part's map stays dim.
    dark = min(_DARK, float(np.median(look.anomalies)) + _DARK * np.ptp(look.anomalies) / 2)
    heat = ((look.anomalies - dark) / (max(_BRIGHT, look.anomalies.max()) - dark)).clip(0, 1)
    rows = heat.tolist() if heat_map else []
    return AnomalyMap(answer, name, near, rows, framing.crop, framing.white)


def audit(session: Session) -> list[Suspect]:
    """Each image once: as mislabelled or as defective, whichever is likelier."""
    suspects = labels.audit(session)
    for image, name, anomaly in held_out_anomalies(session):
        score = anomaly**4 / (1 + anomaly**4)  # 0.5 at the threshold
        suspects.append(Suspect(image.name, image.path, name, DEFECTIVE, score))
    worst: dict[tuple[str, str], Suspect] = {}
    for each in sorted(suspects, key=lambda each: -each.score):
        worst.setdefault((each.id, each.label), each)
    return list(worst.values())


def held_out_anomalies(session: Session) -> list[tuple[ImageRecord, str, float]]:
    """The taught images, their classes, and the anomalies they would have if they were new."""
    with session.reading() as (db, current):
        model = inspecting(current, "score its good images")
        images = read_images(db, model.contents.taught["image"])
    found = []
    for name, product in model.products.items():
        scored = on_all_cores(product.memory.held_out, range(len(product.images)))
        for image, (score, _) in zip(product.images.tolist(), scored, strict=True):
            if score is not None:
                found.append((images[image], name, score / model.limit(name)))
    return found
