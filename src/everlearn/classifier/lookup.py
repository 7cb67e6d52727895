"""Which taught images the user means: by id, by content, or by the name of a file that is gone."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from everlearn.classifier.index import Index, Row
from everlearn.classifier.reading import DIGEST_BYTES, Reader, unlabelled
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.log import warn
from everlearn.data.frames import EVERY_FRAME
from everlearn.data.items import some
from everlearn.data.readers.in_memory import as_images, is_path

# Where an image's name leaves a folder, an archive, a video, a document or a table, and its end.
_NAME_ENDS = re.compile(r"[/\\]|#(t|page)=| row \d+$|$")


def taught_digests(index: Index, images: Any) -> set[bytes]:
    """`images` are ids, what `predict` reads, or paths that were taught and are gone."""
    by_id, by_name = {row.id: row.digest for row in index.rows}, _by_name(index)
    digests: set[bytes] = set()
    to_read, namesakes = [], []
    for entry in as_images(images):
        if not is_path(entry):
            to_read.append(entry)
        elif (text := os.fspath(entry)) in by_id:
            digests.add(by_id[text])
        else:
            rows = by_name.get(text) or by_name.get(str(user_path(text)), [])
            if rows and not os.path.lexists(user_path(text)):
                digests |= _unambiguous(rows)
            else:
                to_read.append(entry)
                namesakes += rows
    try:
        found, strangers = _by_content(to_read, set(by_id.values()))
    except InputError as error:  # such as a folder that has been emptied
        gone = [row for row in namesakes if not os.path.lexists(row.name or "")]
        if not gone or len(to_read) > 1:
            raise
        raise InputError(" ".join([str(error), *_offer(gone)])) from None
    digests |= found
    remarks = _offer([row for row in namesakes if row.digest not in digests])
    if strangers:
        unknown = f"The model was not taught {some(strangers)}. It knows a file by its bytes."
        remarks = [unknown, *remarks]
    if remarks and not digests:
        raise InputError(" ".join(remarks))
    if remarks:
        warn(" ".join(remarks))
    return digests


def _by_name(index: Index) -> dict[str, list[Row]]:
    """The rows under each stored name, and under each folder or file that held them."""
    rows = defaultdict(list)
    for row in index.rows:
        name = row.name or ""
        for end in _NAME_ENDS.finditer(name):
            if end.start():
                rows[name[: end.start()]].append(row)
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


def _unambiguous(rows: Sequence[Row]) -> set[bytes]:
    ids: dict[str | None, dict[str, None]] = defaultdict(dict)
    for row in rows:
        ids[row.name][row.id] = None
    for name, found in ids.items():
        if len(found) > 1:
            raise InputError(
                f"Several images were taught under the name {name}. Give an id: {some([*found])}."
            )
    return {row.digest for row in rows}


def _offer(rows: Sequence[Row]) -> list[str]:
    """A path that exists means what is there now, so earlier files are only pointed out."""
    named = list(dict.fromkeys(f"{row.id} ({row.name})" for row in rows))
    text = f"Files that were taught there have since changed or gone. Their ids: {some(named)}."
    return [text] if rows else []
