"""How well an inspecting model tells good parts from defective ones."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from everlearn.classifier.inspection.model import InspectingModel
from everlearn.classifier.inspection.upkeep import held_out_anomalies
from everlearn.classifier.reading import DIGEST_BYTES, Framing, Reader
from everlearn.classifier.results import InspectionReport, InspectionScore, WrongVerdict
from everlearn.classifier.session import Session
from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.data.items import Item
from everlearn.data.readers.mvtec import Example
from everlearn.store.features import image_id


class Judged(NamedTuple):
    path: str | None
    product: str
    defective: bool
    """In truth."""
    anomaly: float
    located: bool | None = None


def on_examples(
    model: InspectingModel, examples: Sequence[Example], reader: Reader
) -> InspectionReport:
    if not examples:
        raise InputError("There are no test images. Give good and defective parts.")
    by_item = {id(each.item): each for each in examples}
    judged, images = [], []
    for item, answer, look in model.predictor.inspect([each.item for each in examples], reader):
        example = by_item[id(item)]
        located = None
        if example.defective and example.mask is not None:
            located = _peaks_at(look.anomalies, example.mask, model.spec.framing)
        product = item.label or answer.top[0].label
        judged.append(Judged(item.name, product, example.defective, answer.anomaly, located))
        images.append(image_id(item.digest()[:DIGEST_BYTES]))
    if seen := int(np.isin(images, model.contents.taught["image"]).sum()):
        warn(f"The model was taught {seen:,} of these images, which flatters it.")
    return _report(judged, reader.reasons)


def estimate(session: Session) -> InspectionReport:
    """Only the false rejects can be estimated from good images."""
    found = held_out_anomalies(session)
    if not found:
        raise InputError("No class has two different images, so none can be held out. Teach more.")
    return _report([Judged(e.path or e.name, name, False, a) for e, name, a in found], [])


def auroc(good: Sequence[float], defective: Sequence[float]) -> float:
    """The percent of pairs in which the defective part scores higher. A tie counts half."""
    ordered = np.sort(good)
    below = np.searchsorted(ordered, defective) + np.searchsorted(ordered, defective, "right")
    return float(50 * below.mean() / len(good))


def _report(judged: list[Judged], skipped: list[str]) -> InspectionReport:
    by_product = defaultdict(list)
    for each in judged:
        by_product[each.product].append(each)
    products = {name: _score(by_product[name]) for name in sorted(by_product)}
    areas = [each.auroc for each in products.values() if each.auroc is not None]
    overall = vars(_score(judged))
    if areas:
        overall = overall | {"auroc": fmean(areas)}
    wrong = [each for each in judged if each.defective != (each.anomaly > 1)]
    wrong.sort(key=lambda each: -abs(np.log(each.anomaly)))
    mistakes = [WrongVerdict(e.path, e.product, e.defective, e.anomaly) for e in wrong]
    return InspectionReport(**overall, products=products, mistakes=mistakes, skipped=skipped)


def _score(judged: list[Judged]) -> InspectionScore:
    good = [each.anomaly for each in judged if not each.defective]
    defective = [each.anomaly for each in judged if each.defective]
    return InspectionScore(
        good=len(good),
        defective=len(defective),
        auroc=auroc(good, defective) if good and defective else None,
        caught=_percent([anomaly > 1 for anomaly in defective]),
        false_rejects=_percent([anomaly > 1 for anomaly in good]),
        located=_percent([each.located for each in judged if each.located is not None]),
    )


def _percent(outcomes: list[bool]) -> float | None:
    return 100 * fmean(outcomes) if outcomes else None


def _peaks_at(anomalies: np.ndarray, mask: Item, framing: Framing) -> bool | None:
    """Whether the worst patch, or one beside it, holds some of the mask. None if that is empty."""
    values = np.asarray(Framing(framing.size, framing.crop).region(mask)).max(2)
    if not values.any():
        return None
    marked = np.argwhere(values > values.max() / 2)
    patches = (marked + 0.5) * anomalies.shape // values.shape
    peak = np.unravel_index(anomalies.argmax(), anomalies.shape)
    return bool((np.abs(patches - peak).max(1) <= 1).any())
