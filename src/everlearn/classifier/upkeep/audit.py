"""Taught images that are probably mislabelled, and those that are near-duplicates."""

import math
from collections import defaultdict
from collections.abc import Mapping
from sqlite3 import Connection

import numpy as np

from everlearn.classifier.closed_form import ClosedFormModel, editable
from everlearn.classifier.fitting import ranks_of
from everlearn.classifier.model import Model
from everlearn.classifier.results import Sample, Suspect
from everlearn.classifier.session import Session
from everlearn.classifier.upkeep.answers import folds_by_group
from everlearn.heads.duplicates import HELD_OUT, numbered
from everlearn.store.contents import ImageRecord, read_images

_TRUST = math.log(10)  # before its image is looked at, a label is ten times as likely right


def audit(session: Session) -> list[Suspect]:
    with session.reading() as (db, current):
        current.require_classes()
        model = editable(current, "be audited")
        embeddings, images = model.embeddings(db), read_images(db, model.contents.taught["image"])
    rows = np.arange(len(embeddings))
    return _ranked(model, images, embeddings, rows, folds_by_group(model), _taught_together(model))


def suspects_in_lesson(db: Connection, current: Model, lesson: int | None) -> list[Suspect]:
    """Those of a new lesson's images, or of a sample of them, that look mislabelled."""
    if not current.is_editable or len(current.classes) < 2:
        return []
    model, taught = editable(current, "be audited"), current.contents.taught
    together = _taught_together(model)
    folds = np.where(together >= 0, together, folds_by_group(model) + len(taught))
    new = np.flatnonzero(taught["lesson"] == lesson)
    new = new[ranks_of(taught["image"][new]).argsort()[:HELD_OUT]]
    # Of a large lesson, whole folds are taken until there are enough rows.
    wanted = np.array(list(dict.fromkeys(folds[new].tolist())), np.int64)
    sizes = np.bincount(folds)[wanted]
    rows = np.flatnonzero(np.isin(folds, wanted[sizes.cumsum() - sizes < HELD_OUT]))
    images = read_images(db, taught["image"][rows])
    ranked = _ranked(model, images, model.embeddings(db, rows), rows, folds)
    fresh = {images[each].name for each in taught["image"][rows[taught["lesson"][rows] == lesson]]}
    return [each for each in ranked if each.score > 0.5 and each.id in fresh]


def duplicates(model: ClosedFormModel, samples: list[Sample]) -> list[list[Sample]]:
    """Near-duplicates within a class, and one image under several labels. Largest group first."""
    groups: dict[object, list[Sample]] = defaultdict(list)
    for sample, number in zip(samples, model.groups.numbers.tolist(), strict=True):
        groups[number].append(sample)
        groups[sample.id].append(sample)
    return sorted((group for group in groups.values() if len(group) > 1), key=len, reverse=True)


def _taught_together(model: ClosedFormModel) -> np.ndarray:
    """A fold for the images that joined a class in one lesson, unless they are most of it.

    A whole lesson under the wrong label would otherwise vouch for itself.
    """
    labels, weights = model.contents.targets, model.groups.weights
    folds = numbered(labels, model.contents.taught["lesson"])
    sizes = np.bincount(folds)[folds]
    is_minor = np.bincount(folds, weights)[folds] <= np.bincount(labels, weights)[labels] / 2
    return np.where((sizes > 1) & (sizes <= HELD_OUT) & is_minor, folds, -1)


def _ranked(
    model: ClosedFormModel,
    images: Mapping[int, ImageRecord],
    embeddings: np.ndarray,
    rows: np.ndarray,
    *foldings: np.ndarray,
) -> list[Suspect]:
    """By how far the best other class leads the image's own, had its fold not been taught."""
    names = list(model.classes)
    if len(names) < 2:
        return []
    labels, weights = model.contents.targets[rows], model.groups.weights[rows]
    leads, suggested = np.full(len(rows), -np.inf), np.zeros(len(rows), np.int64)
    for folds in foldings:
        for part, logits, _ in model.scorer.held_out(embeddings, labels, folds[rows], weights):
            own = np.arange(len(part)), labels[part]
            others = logits - logits[own][:, None] - _TRUST
            others[own] = -np.inf
            is_worse = others.max(1) > leads[part]
            leads[part[is_worse]] = others.max(1)[is_worse]
            suggested[part[is_worse]] = others.argmax(1)[is_worse]
    scores = np.exp(-np.logaddexp(0, -leads)).tolist()
    ids = model.contents.taught["image"][rows].tolist()
    return [
        Suspect(
            images[ids[at]].name,
            images[ids[at]].path,
            names[labels[at]],
            names[suggested[at]],
            scores[at],
        )
        for at in np.argsort(-leads, kind="stable")[: np.isfinite(leads).sum()].tolist()
    ]
