"""CORe50: 50 objects filmed in 11 sessions."""

import re

from everlearn.data.items import FileItem, Item, Source, gather
from everlearn.data.readers.files import Tree

_CATEGORIES = (
    *("plug_adapter", "mobile_phone", "scissor", "light_bulb", "can"),
    *("glass", "ball", "marker", "cup", "remote_control"),
)
_NAMES = [f"{category}{number}" for category in _CATEGORIES for number in range(1, 6)]
# Neighbouring frames are nearly the same picture, so whole sessions are held out.
_TEST_SESSIONS = (3, 7, 10)
_FRAME = re.compile(r"(?:^|/)s(\d+)/o([1-9]|[1-4]\d|50)/C_\d+_\d+_(\d+)\.png$")


def read_core50(tree: Tree) -> Source | None:
    matches = (match for key in tree.files if (match := _FRAME.search(key)))
    frames = sorted((int(m[1]), int(m[2]), int(m[3]), m.string) for m in matches)
    if not frames:
        return None
    train: list[Item] = []
    test: list[Item] = []
    for session, thing, _, key in frames:
        split = test if session in _TEST_SESSIONS else train
        file = tree.files[key]
        split.append(FileItem(file.name, _NAMES[thing - 1], file, domain=f"s{session}"))
    return gather(train, test, _NAMES)
