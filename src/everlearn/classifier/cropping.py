"""Changing the crop of a model that has been taught."""

import os
from dataclasses import replace

import numpy as np

from everlearn.classifier import teaching
from everlearn.classifier.errors import CropUndecided
from everlearn.classifier.lookup import containers
from everlearn.classifier.model import Effort
from everlearn.classifier.reading import Box, Reader, unlabelled
from everlearn.classifier.session import Session
from everlearn.core.errors import InputError, unknown_name
from everlearn.data.frames import EVERY_FRAME
from everlearn.data.items import some
from everlearn.store.contents import NEW_REGION, ImageRecord, read_images

CHOICES = ("keep", "reread", "remove")


def set_crop(session: Session, box: Box | None, taught: str | None) -> None:
    if taught is not None and taught not in CHOICES:
        raise unknown_name("choice for the taught images", taught, CHOICES)
    prepared = _read_again(session, box) if taught == "reread" else None
    with session.changing() as transaction:
        db, model = transaction.db, transaction.model
        if box == model.spec.data.crop and taught in (None, "keep"):
            return
        if model.classes and taught is None:
            raise CropUndecided(
                "Say what becomes of the taught images. If the camera moved, and the new crop "
                "shows what the old one did, use keep. If the region changed, use reread to read "
                "their files again, or remove."
            )
        edit = transaction.begin("crop")
        edit.set_option("data.crop", box)
        if taught != "keep":
            edit.set_option(NEW_REGION, True)
        if not model.classes or taught == "keep":
            return
        model.require_editable(f"{taught} its images")
        labels = model.contents.labels
        whole = [each.id for each in read_images(db).values() if each.digest == each.file]
        labels = labels[np.isin(labels["image"], whole)]  # a region has a crop of its own
        edit.remove(labels)
        if taught == "reread":
            rows = labels[labels["held_out"] == 0]
            readings = {each.image.id: each.reading for each in prepared.offers} if prepared else {}
            is_complete = readings.keys() >= set(rows["image"].tolist())
            if not is_complete or (prepared and not prepared.suits(db, model)):
                raise InputError("The model was changed while its images were read. Try again.")
            if prepared:
                prepared.write_images(db)
            rows["reading"] = [readings[image] for image in rows["image"].tolist()]
            edit.add(rows)


def _read_again(session: Session, box: Box | None) -> teaching.Prepared | None:
    with session.reading() as (db, model):
        if model.classes:
            model.require_editable("reread its images")
        images = read_images(db, model.contents.taught["image"]).values()
    wanted = {image.file: image for image in images if image.digest == image.file}
    files = sorted(set(filter(None, map(_file_of, wanted.values()))))
    found = dict(Reader().digests(unlabelled(files, fps=EVERY_FRAME))) if files else {}
    if gone := [image.path or image.name for key, image in wanted.items() if key not in found]:
        raise CropUndecided(
            f"{len(gone):,} of the taught images are not at their paths: {some(gone, 3)}. "
            "Run this in the folder where they were taught. If they have moved, choose remove, "
            "and teach them again."
        )
    if not wanted:
        return None
    framing, effort = replace(model.spec.framing, crop=box), Effort(Reader(strict=True))
    return teaching.prepare(session, [found[key] for key in wanted], effort, framing=framing)


def _file_of(image: ImageRecord) -> str | None:
    """The image's own file, or the archive, video or table that it came from."""
    return next(filter(os.path.isfile, containers(image.path or "")), None)
