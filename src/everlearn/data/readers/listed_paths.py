"""Find the file that a path in a list means."""

import os
import posixpath
from collections.abc import Callable
from functools import cache
from pathlib import Path

from everlearn.data.readers.files import DiskFile, File, Tree, nfc

Locate = Callable[[str], File | None]


def finder(tree: Tree, table: str) -> Locate:
    """Paths start from the list's folder, or from `images` in it, or from the working folder."""
    folder = Path(tree.files[table].name).parent
    locate = _in_archive(tree, table) if tree.packed else _on_disk(folder)
    return lambda text: locate(text.replace("\\", "/"))


def _fold(name: str) -> str:
    return nfc(name).casefold()


def _on_disk(folder: Path) -> Locate:
    """Lists written on Windows or macOS may differ from the files in case and Unicode form."""

    @cache
    def names_in(parent: Path) -> dict[str, str]:
        return {_fold(name): name for name in sorted(os.listdir(parent))}  # noqa: PTH208

    def find(base: Path, path: Path) -> Path | None:
        try:
            if (base / path).is_file():
                return base / path
            for part in path.parts:
                base /= part if (base / part).exists() else names_in(base)[_fold(part)]
        except (OSError, KeyError, ValueError):
            return None
        return base if base.is_file() else None

    def locate(text: str) -> File | None:
        path = Path(text).expanduser() if text.startswith("~/") else Path(text)
        found = find(folder, path) or find(folder, "images" / path) or find(Path(), path)
        return DiskFile.at(found) if found else None

    return locate


def _in_archive(tree: Tree, table: str) -> Locate:
    folded = {_fold(key): file for key, file in tree.files.items()}

    def locate(text: str) -> File | None:
        for below in ("", "images"):
            key = posixpath.normpath(posixpath.join(posixpath.dirname(table), below, text))
            if file := tree.files.get(key) or folded.get(_fold(key)):
                return file
        return None

    return locate
