"""Leave out the frames in which nothing has changed."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from everlearn.data.frames.clips import FrameItem
from everlearn.data.images import BadImage
from everlearn.data.items import Item

_SIDE = 32
_SAME_WITHIN = 12  # of 255, in every cell: above noise and compression, below a small new object
_COMPARED = 64


def drop_similar(items: Iterable[Item]) -> list[Item]:
    """Without the frames that look like one kept earlier from the same file, with the same label.

    Other images all stay. So do damaged frames, for the caller to report.
    """
    kept: list[Item] = []
    run, recent = None, np.empty((0, _SIDE, _SIDE, 3), np.int16)
    for item in items:
        if isinstance(item, FrameItem) and item.clip.kind != "pages":
            if run != (item.clip, item.label):
                run, recent = (item.clip, item.label), recent[:0]
            try:
                cells = np.asarray(
                    item.open(quiet=True).resize((_SIDE, _SIDE), Image.Resampling.BOX), np.int16
                )
            except BadImage:
                kept.append(item)
                continue
            if (np.abs(recent - cells).max(axis=(1, 2, 3)) <= _SAME_WITHIN).any():
                continue
            recent = np.concatenate([recent[1 - _COMPARED :], cells[None]])
        kept.append(item)
    return kept
