"""Which taught images the user means: by id, by content, or by the name of a file that is gone."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from everlearn.classifier.reading import DIGEST_BYTES, Reader, unlabelled
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.log import warn
from everlearn.data.frames import EVERY_FRAME
from everlearn.data.items import some
from everlearn.data.readers.in_memory import as_images, is_path
from everlearn.store.contents import ImageRecord

# Where an image's name leaves a folder, an archive, a video, a document or a table, and its end.
_NAME_ENDS = re.compile(r"[/\\]|#(t|page)=| row \d+$|$")


def find_taught(
    taught: Mapping[int, ImageRecord], images: Any, kept: Set[bytes]
) -> tuple[list[int], set[bytes]]:
    """`images` are ids, what `predict` reads, or paths that were taught and are gone.

    A file stands for all the regions that were taught from it. Files that are `kept`
    outside the model may be named too, and the digests of those that were come second.
    """
    by_id, by_name = {row.name: row for row in taught.values()}, None
    chosen: set[ImageRecord] = set()
    to_read, namesakes = [], []
    for entry in as_images(images):
        if not is_path(entry):
            to_read.append(entry)
        elif (text := os.fspath(entry)) in by_id:
            chosen.add(by_id[text])
        else:
            by_name = by_name or _by_name(taught.values())
            rows = by_name.get(text) or by_name.get(str(user_path(text)), [])
            if rows and not os.path.lexists(user_path(text)):
                chosen.update(_unambiguous(rows))
            else:
                to_read.append(entry)
                namesakes += rows
    try:
        found, strangers = _by_content(to_read, {row.file for row in taught.values()} | kept)
    except InputError as error:  # such as a folder that has been emptied
        gone = [row for row in namesakes if not os.path.lexists(row.path or "")]
        if not gone or len(to_read) > 1:
            raise
        raise InputError(" ".join([str(error), *_offer(gone)])) from None
    chosen.update(row for row in taught.values() if row.file in found)
    remarks = _offer([row for row in namesakes if row not in chosen])
    if strangers:
        unknown = f"The model was not taught {some(strangers)}. It knows a file by its bytes."
        remarks = [unknown, *remarks]
    if remarks and not chosen and not found:
        raise InputError(" ".join(remarks))
    if remarks:
        warn(" ".join(remarks))
    return [row.id for row in chosen], found & kept


def containers(name: str) -> list[str]:
    """The folders and the file that held an image, and last its own name."""
    return [name[: end.start()] for end in _NAME_ENDS.finditer(name) if end.start()]


def _by_name(images: Iterable[ImageRecord]) -> dict[str, list[ImageRecord]]:
    """The rows under each stored name, and under each folder or file that held them."""
    rows = defaultdict(list)
    for row in images:
        for name in containers(row.path or ""):
            rows[name].append(row)
    return rows


def _by_content(images: list[Any], taught: set[bytes]) -> tuple[set[bytes], list[str]]:
    """The digests of the images that were taught, and the names of the others."""
    digests, strangers = set(), []
    for digest, item in Reader(strict=True).digests(unlabelled(images, fps=EVERY_FRAME)):
        # An image that was taught as an array is known by its pixels.
        digest = digest if digest in taught else item.pixel_digest()[:DIGEST_BYTES]
        if digest in taught:
            digests.add(digest)
        else:
            strangers.append(item.name)
    return digests, strangers


def _unambiguous(rows: Sequence[ImageRecord]) -> Sequence[ImageRecord]:
    files: dict[str | None, dict[bytes, str]] = defaultdict(dict)
    for row in rows:
        files[row.path][row.file] = row.name
    for name, ids in files.items():
        if len(ids) > 1:
            raise InputError(
                f"Several images were taught under the name {name}. "
                f"Give an id: {some([*ids.values()])}."
            )
    return rows


def _offer(rows: Sequence[ImageRecord]) -> list[str]:
    """A path that exists means what is there now, so earlier files are only pointed out."""
    named = list(dict.fromkeys(f"{row.name} ({row.path})" for row in rows))
    text = f"Files that were taught there have since changed or gone. Their ids: {some(named)}."
    return [text] if rows else []
