"""Named parts of a camera's picture, and the file beside the model that keeps the drawn ones."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from everlearn.classifier.reading import Box, as_box
from everlearn.core.errors import InputError
from everlearn.core.files import write_text
from everlearn.core.locks import locked
from everlearn.store.review import review_path

MOST_REGIONS = 32
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)

Regions = dict[str, Box]


def checked_name(name: str, what: str) -> str:
    """A name is part of topics and addresses, so it has nothing that they would read."""
    name = unicodedata.normalize("NFC", str(name)).strip()
    plain = "".join(char for char in name if not unicodedata.category(char).startswith("M"))
    if len(name) > 64 or not re.fullmatch(r"[^\W_][\w .-]*", plain):
        raise InputError(
            f"A {what}'s name has up to 64 letters, digits, spaces, _, - and ., and starts with "
            f"a letter or a digit. {name[:80]!r} does not."
        )
    return name


def checked_regions(regions: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> Regions:
    checked: Regions = {}
    for given, box in regions.items() if isinstance(regions, Mapping) else regions:
        name = checked_name(given, "region")
        if name in checked:
            raise InputError(f"Two regions are named {name!r}.")
        try:
            checked[name] = as_box(() if box is None else box) or WHOLE
        except InputError as error:
            raise InputError(f"The region {name!r} is no valid crop. {error}") from None
    if len(checked) > MOST_REGIONS:
        raise InputError(f"A camera has at most {MOST_REGIONS} regions, not {len(checked)}.")
    return checked


class RegionFile:
    """JSON: each camera's name leads to its regions' names, and those to their boxes."""

    def __init__(self, model_path: Path) -> None:
        self.path = review_path(model_path).with_suffix(".regions.json")
        self._parsed: tuple[bytes | None, dict[str, Regions]] = None, {}

    def of(self, camera: str) -> Regions:
        return self.read().get(camera, {})

    def read(self) -> dict[str, Regions]:
        """Cameras ask at every frame, so the file is parsed only when its content has changed."""
        try:
            content, (known, cameras) = self.path.read_bytes(), self._parsed
            if content != known:
                stored = json.loads(content)
                cameras = {name: checked_regions(each.items()) for name, each in stored.items()}
                self._parsed = content, cameras
            return cameras
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"Cannot read the regions in {self.path}: {error}") from error

    def save(self, camera: str, regions: Regions) -> None:
        with locked(self.path.with_name(f".{self.path.name}.lock")):
            cameras = self.read() | {camera: regions}
            write_text(self.path, json.dumps(cameras, indent=2, ensure_ascii=False) + "\n")
