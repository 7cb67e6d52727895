"""The changes that only inspection has."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from everlearn.classifier.errors import CannotEdit, NothingRead
from everlearn.classifier.inspection.inspector import each_framed
from everlearn.classifier.inspection.model import InspectingModel, inspecting
from everlearn.classifier.reading import Reader
from everlearn.classifier.results import RejectRate
from everlearn.classifier.session import Session
from everlearn.core.errors import InputError
from everlearn.data.items import Item
from everlearn.encoders.factory import DINOV2_SIZE
from everlearn.encoders.patches import Detail
from everlearn.heads.good_scores import FALSE_REJECTS, GoodScores
from everlearn.store import erasing
from everlearn.store.contents import ALL_CLASSES, FALSE_REJECTS_KEY, read_images

_MOST_FALSE_REJECTS = 0.2  # unless the user says
_MARGIN = 1.05  # an example should not be caught by a hair


def start_inspecting(session: Session) -> None:
    with session.changing() as transaction:
        db, spec = transaction.db, transaction.model.spec
        if spec.classifier.inspect:
            return
        if transaction.model.classes or read_images(db):
            raise CannotEdit(
                "This model holds images, taught or removed, that it did not keep patches of. "
                "Start a new model for inspection."
            )
        settings: dict[str, object] = {"classifier.inspect": True}
        if spec.data.size == DINOV2_SIZE:
            settings |= {"data.size": None, "method.input_size": None}
        InspectingModel.create(db, spec.changed(settings), session.device)
        transaction.begin("inspect", final=True)
        erasing.erase(db)  # such as the sums of images that were forgotten


def tune_rejects(
    session: Session,
    false_rejects: float | None,
    defects: Sequence[Item] | None,
    label: object,
    dry_run: bool,
) -> list[RejectRate]:
    if false_rejects is None and defects is None:
        raise InputError("Give the share of good parts that may be rejected, or defective parts.")
    if false_rejects is not None and not 1e-9 <= false_rejects <= 0.5:
        raise InputError(
            f"Give a share of false rejects up to 0.5, such as 0.01, not {false_rejects}."
        )
    with session.reading() as (_, current):
        model = inspecting(current, "be tuned for false rejects")
    model.require_classes()
    name = None if label is None else model.known_class(label)
    if defects is None:
        assert false_rejects is not None
        rates = [RejectRate(each, false_rejects) for each in ([name] if name else model.classes)]
    else:
        most = false_rejects or _MOST_FALSE_REJECTS
        examples = _scores(model, defects, name).items()
        rates = [
            _to_catch(each, model.products[each].good, found, most) for each, found in examples
        ]
    if dry_run:
        return rates
    with session.changing() as transaction:
        now, edit = transaction.model, transaction.begin("tune")
        shares = {now.contents.class_ids[now.known_class(r.label)]: r.false_rejects for r in rates}
        if defects is None and name is None:  # it also holds for the products that come later
            tuned = [ALL_CLASSES, *now.contents.false_rejects]
            shares = dict.fromkeys(tuned, rates[0].false_rejects)
        for each, share in shares.items():
            edit.set_option(f"{FALSE_REJECTS_KEY}{each}", share)
    return rates


def _scores(
    model: InspectingModel, defects: Sequence[Item], name: str | None
) -> dict[str, list[float]]:
    def score(square: np.ndarray, detail: Detail) -> tuple[str, float]:
        look = model.look(square, detail, name)
        product = name or list(model.classes)[look.scores[0].argmax()]
        return product, look.anomaly * model.limit(product)

    found = defaultdict(list)
    for _, (product, value) in each_framed(
        defects, model.spec.framing, Reader(), "Inspecting", score
    ):
        found[product].append(value)
    if not found:
        raise NothingRead
    return found


def _to_catch(name: str, good: GoodScores, scores: list[float], most: float) -> RejectRate:
    """The least share of false rejects that catches as many of the examples as `most` does.

    It is never below the default, because a few gross examples say nothing of the finer defects.
    """
    caught = [score for score in scores if score > good.threshold(most)]
    shares = np.geomspace(min(most, FALSE_REJECTS), most, 50).tolist()
    weakest = min(caught, default=np.inf)
    share = next((each for each in shares if _MARGIN * good.threshold(each) < weakest), most)
    return RejectRate(name, share, len(scores), len(caught))
