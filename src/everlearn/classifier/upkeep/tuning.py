"""Asking a model for a precision."""

import math
from collections.abc import Sequence
from dataclasses import replace
from sqlite3 import Connection

import numpy as np

from everlearn.classifier import teaching
from everlearn.classifier.closed_form import closed_form, editable
from everlearn.classifier.errors import PrecisionUnreachable
from everlearn.classifier.model import Effort, Model
from everlearn.classifier.reading import Reader
from everlearn.classifier.results import Notice, Tuning
from everlearn.classifier.session import Session, Transaction
from everlearn.classifier.upkeep.answers import Answers, answers_from, folds_of
from everlearn.classifier.upkeep.evaluation import answers_on, require_two_classes
from everlearn.classifier.upkeep.threshold import MARGIN, choose_threshold, own_answers
from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.data.items import Item
from everlearn.store import history
from everlearn.store.features import EMBEDDING


def tune(session: Session, precision: float, items: Sequence[Item] | None, dry_run: bool) -> Tuning:
    """A closed-form model keeps the embeddings of `items`, to tune again after each change."""
    with session.reading() as (_, model):
        require_two_classes(model)
    checks, answers = None, None
    if items is not None and model.spec.is_closed_form:
        checks = _untaught(teaching.prepare(session, items, Effort(Reader())))
    elif items is not None:
        answers = answers_on(model, items, Reader())[1]
    if dry_run:
        with session.reading() as (db, model):
            return choose_threshold(answers or _answers(db, model, checks, precision), precision)
    with session.changing() as transaction:
        db, model = transaction.db, transaction.model
        answers = answers or _answers(db, model, checks, precision)
        result = choose_threshold(answers, precision)
        if result.threshold is None:
            raise PrecisionUnreachable(_refusal(precision, answers))
        _store(transaction, result, checks)
        if items is None and not folds_of(editable(model, "be tuned")).by_lesson.all():
            text = (
                "The precision is an upper bound, as it was measured on relatives of the taught "
                "images. To be sure of it, tune on images from another day or place."
            )
            transaction.notices.append(Notice("upper bound", text))
    return result


def clear(session: Session) -> Tuning:
    with session.changing() as transaction:
        contents = transaction.model.contents
        if contents.tuning is not None:
            edit = transaction.begin("tune")
            edit.set_option("tuning", None)
            edit.remove(contents.labels[contents.labels["held_out"] == 1])
    return Tuning(0, 0, None, 1, [])


def _untaught(prepared: teaching.Prepared) -> teaching.Prepared | None:
    taught = set(prepared.model.contents.taught["image"].tolist())
    offers = [each for each in prepared.distinct if each.image.id not in taught]
    if seen := len(prepared.distinct) - len(offers):
        instead = "are left out" if offers else "are cross-validated instead"
        warn(f"The model was taught {seen:,} of these images, so they {instead}.")
    return replace(prepared, offers=offers, thumbnails={}) if offers else None


def _answers(
    db: Connection, current: Model, checks: teaching.Prepared | None, precision: float
) -> Answers:
    require_two_classes(current)
    if checks is None:
        return own_answers(db, editable(current, "be tuned without labelled images"), precision)
    model = closed_form(current, "keep the images that it is tuned on")
    if not checks.suits(db, model):
        raise InputError("The model was changed while the images were read. Try again.")
    embeddings = np.stack(
        [
            checks.features[each.image.digest][EMBEDDING]
            if each.image.digest in checks.features
            else model.embedder.stored(db, np.array([each.reading]))[0]
            for each in checks.offers
        ]
    )
    labels, images = [e.item.label for e in checks.offers], [e.image.id for e in checks.offers]
    return answers_from(model, model.scorer(embeddings), embeddings, labels, images)


def _store(transaction: Transaction, result: Tuning, checks: teaching.Prepared | None) -> None:
    db, model = transaction.db, transaction.model
    tuning = {"precision": result.precision, "confidence": result.threshold, "basis": model.basis}
    edit, labels = transaction.begin("tune"), model.contents.labels
    edit.set_option("tuning", tuning)
    edit.remove(labels[labels["held_out"] == 1])
    if checks is not None:
        names = (each.item.label for each in checks.offers)
        rows = teaching.label_rows(
            checks.offers, history.class_ids(db, model.contents.class_ids, names)
        )
        rows["held_out"] = 1
        checks.write_images(db)
        edit.add(rows)


def _refusal(precision: float, answers: Answers) -> str:
    needed = math.ceil(MARGIN**2 * precision / (1 - precision) - 1e-9)
    if len(np.unique(answers.groups)) < needed:
        why = f"that takes at least {needed:,} images that are not near-duplicates"
    else:
        why = "too many of its most confident answers are wrong, or there are too few of them"
    return (
        f"The images cannot support a precision of {100 * precision:g}%: {why}. "
        "Teach more, check the labels, or ask for less. Nothing was changed."
    )
