"""Taught images that are probably mislabelled, and those that are near-duplicates."""

import math
from collections import Counter, defaultdict

import torch
from torch import Tensor

from everlearn.classifier.models.base import Model
from everlearn.classifier.models.closed_form import ClosedFormModel
from everlearn.classifier.results import Sample, Suspect
from everlearn.core.log import warn
from everlearn.data.items import some
from everlearn.nn.closed_form.bursts import HELD_OUT

_TRUST = math.log(10)  # before its image is looked at, a label is ten times as likely right


def audit(model: ClosedFormModel) -> list[Suspect]:
    return _ranked(model, model.folds(model.bursts()), _taught_together(model))


def _taught_together(model: ClosedFormModel) -> Tensor:
    """A group for the images that joined a class in one lesson, unless they are most of it.

    A whole lesson under the wrong label would otherwise vouch for itself.
    """
    keys = [(row.lessons[0], row.label) for row in model.index.rows]
    sizes, classes = Counter(keys), model.classes
    numbers = {
        key: number
        for number, (key, size) in enumerate(sizes.items())
        if 1 < size <= min(HELD_OUT, classes[key[1]] / 2)
    }
    return torch.tensor([numbers.get(key, -1) for key in keys])


def suspects_among_last(model: Model, count: int) -> list[Suspect]:
    """Warn if the model's last `count` rows look mislabelled."""
    if not count or not model.is_editable or len(model.index.classes) < 2:
        return []
    editable, labels = model.editable("be audited"), model.index.labels
    new = torch.arange(len(labels) - count, len(labels))[-HELD_OUT:]
    # Images that joined a class together are left out together, or they would vouch for each other.
    joined = labels[new].bincount(minlength=len(model.counts)) * 2 <= model.counts
    together, alone = new[joined[labels[new]]], new[~joined[labels[new]]]
    groups = editable.bursts(alone)
    groups[together] = len(labels) + labels[together]
    fresh = {(row.id, row.label) for row in model.index.rows[-count:]}
    suspects = [
        each
        for each in _ranked(editable, groups)
        if each.score > 0.5 and (each.id, each.label) in fresh
    ]
    if suspects:
        shown = [
            f"{each.path or each.id} ({each.label}, looks like {each.suggested})"
            for each in suspects
        ]
        warn(
            f"{len(suspects):,} of the new images may be mislabelled: {some(shown, 3)}. "
            "See audit, then relabel or undo."
        )
    return suspects


def duplicates(model: ClosedFormModel) -> list[list[Sample]]:
    """Near-duplicates within a class, and one image under several labels. Largest group first."""
    groups: dict[object, list[Sample]] = defaultdict(list)
    for row, burst in zip(model.index.rows, model.bursts().tolist(), strict=True):
        groups[burst].append(row.sample())
        groups[row.digest].append(row.sample())
    return sorted((group for group in groups.values() if len(group) > 1), key=len, reverse=True)


def _ranked(model: ClosedFormModel, *groupings: Tensor) -> list[Suspect]:
    """By how far the best other class leads the image's own, had its group not been taught."""
    index = model.index
    leads: list[tuple[float, int, int]] = []
    if len(index.classes) < 2:
        return []
    for groups in groupings:
        for rows, logits, _ in model.cross_validate(groups):
            own = index.labels[rows, None]
            best, suggested = logits.scatter(1, own, -torch.inf).max(1)
            lead = best - logits.gather(1, own)[:, 0] - _TRUST
            leads += zip(lead.tolist(), rows.tolist(), suggested.tolist(), strict=True)
    largest = {each[1]: each for each in sorted(leads)}
    found = sorted(largest.values(), reverse=True)
    scores = torch.tensor([lead for lead, _, _ in found]).sigmoid().tolist()
    return [
        Suspect(row.id, row.name, row.label, index.classes[suggested], score)
        for (_, position, suggested), score in zip(found, scores, strict=True)
        for row in [index.rows[position]]
    ]
