"""Find the image that a path in a list means."""

import os
import posixpath
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from everlearn.core.errors import InputError
from everlearn.data.frames.clips import Clip, named_frame
from everlearn.data.frames.video import is_media_name
from everlearn.data.items import Item, file_item
from everlearn.data.prediction_csv import restore_bytes
from everlearn.data.readers import archives
from everlearn.data.readers.files import (
    DiskFile,
    File,
    MemoryFile,
    Tree,
    base_name,
    folder_name,
    list_folder,
    nfc,
)
from everlearn.data.readers.splits import split_in_path

_SEARCHED_LEVELS = 4
_PARQUET_ROW = re.compile(r"(.+) row \d+", re.DOTALL)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio puts before a file's name
_AS_UPLOADED = "/"  # marks a name as Label Studio stores it, such as cat_1.jpg for cat (1).jpg


class UnclearPaths(InputError):
    """A list leads to images, but in more than one way."""


class Finder:
    """For one list. A list inside an archive reaches no file outside it."""

    def __init__(self, tree: Tree, key: str) -> None:
        self._tree, self._key = tree, key
        self._folder = Path(tree.files[key].name).parent
        self._listings: dict[Path, dict[str, str]] = {}
        self._archives: dict[Path, Tree | None] = {}
        self._clips: dict[File, Clip] = {}
        self._parquet_rows: dict[File, dict[str, Item]] = {}

    def exact(self, text: str) -> Item | None:
        """Paths start from the list's folder, then `images` in it, then the working folder."""
        if file := self._file(text):
            return file_item(file)
        return named_frame(text, self._file, self._clips) or self._parquet_row(text)

    def search(self, text: str, split: int | None) -> Item | None:
        """An image below the list's folder whose path ends like `text`, with any file ending."""
        text = text.replace("\\", "/")
        from_elsewhere = bool(re.match(r"/|\w+:/", text))
        if from_elsewhere:  # another machine's path, or an address
            text = unquote(text).rpartition("?d=")[2].partition("?")[0]
        wanted = "/" + _fold(text).removeprefix("./")
        name = base_name(wanted)
        uploaded = _UPLOAD_PREFIX.sub("", name)
        spellings = (name, uploaded, _AS_UPLOADED + uploaded)
        named = next(filter(None, map(self._by_name.get, spellings)), [])
        found = [
            (key, file)
            for key, file in named
            if folder_name(key).endswith(folder_name(wanted))
            or folder_name(wanted).endswith(folder_name(key))
        ] or (named if from_elsewhere and len(named) == 1 else [])
        if len(found) > 1:
            found = [
                each for each in found if split_in_path(folder_name(each[0])) == split
            ] or found
        if len(found) > 1:
            raise UnclearPaths(
                f"{text!r} in {self._tree.files[self._key].name} could be {found[0][1].name} or "
                f"{found[1][1].name}. Write the folder and the file ending in the list."
            )
        return file_item(found[0][1]) if found else None

    def missing(self, text: str) -> Item:
        """To be skipped and named like a damaged image."""
        path = self._folder / text
        usable = not self._tree.packed and "\0" not in text
        return file_item(DiskFile.at(path) if usable else MemoryFile(str(path), None))

    def _file(self, text: str) -> File | None:
        find = self._in_tree if self._tree.packed else self._on_disk
        spellings = dict.fromkeys((text, restore_bytes(text), text.replace("\\", "/")))
        return next(filter(None, map(find, spellings)), None) if 0 < len(text) < 4096 else None

    def _on_disk(self, text: str) -> File | None:
        path = Path(text).expanduser() if text.startswith("~/") else Path(text)
        starts = ((self._folder, path), (self._folder, "images" / path), (Path(), path))
        return next(filter(None, (self._walk(*start) for start in starts)), None)

    def _walk(self, base: Path, path: Path) -> File | None:
        """Lists written on Windows or macOS may differ from the files in case and Unicode form."""
        try:
            if (base / path).is_file():
                return DiskFile.at(base / path)
            for depth, part in enumerate(path.parts):
                if base in self._archives or base.is_file():
                    return self._member(base, "/".join(path.parts[depth:]))
                base /= part if (base / part).exists() else self._listing(base)[_fold(part)]
        except (OSError, KeyError, ValueError):
            return None
        return DiskFile.at(base) if base.is_file() else None

    def _listing(self, folder: Path) -> dict[str, str]:
        if folder not in self._listings:
            self._listings[folder] = {_fold(name): name for name in sorted(os.listdir(folder))}  # noqa: PTH208
        return self._listings[folder]

    def _member(self, path: Path, key: str) -> File | None:
        if path not in self._archives:
            file = DiskFile.at(path)
            self._archives[path] = (
                archives.list_archive(file) if archives.is_archive(file) else None
            )
        return tree.files.get(key) if (tree := self._archives[path]) else None

    def _parquet_row(self, text: str) -> Item | None:
        if not (match := _PARQUET_ROW.fullmatch(text)) or not (file := self._file(match[1])):
            return None
        if file not in self._parquet_rows:
            from everlearn.data.readers.parquet import image_rows

            self._parquet_rows[file] = {
                row.name.rpartition(" ")[2]: row for row in image_rows(file, {})
            }
        return self._parquet_rows[file].get(text.rpartition(" ")[2])

    def _in_tree(self, text: str) -> File | None:
        for below in ("", "images"):
            key = posixpath.normpath(posixpath.join(folder_name(self._key), below, text))
            if file := self._tree.files.get(key) or self._folded.get(_fold(key)):
                return file
        return None

    @cached_property
    def _folded(self) -> dict[str, File]:
        return {_fold(key): file for key, file in self._tree.files.items()}

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, File]]]:
        """The images below the list's folder, by name with and without its ending."""
        tree = list_folder(self._folder, _SEARCHED_LEVELS) if self._tree.is_one_file else self._tree
        above = f"{folder_name(self._key)}/".lstrip("/")
        found = defaultdict(list)
        for key, file in tree.files.items():
            if is_media_name(key) and key.startswith(above):
                path = "/" + _fold(key.removeprefix(above))
                stem = base_name(path).rpartition(".")[0]
                # A spreadsheet drops the zeros at the start of a number.
                number = stem.lstrip("0") or "0" if stem.isdecimal() else stem
                uploaded = re.sub(r"[^-\w.]", "", base_name(path).replace(" ", "_"))
                for name in {base_name(path), stem, number, _AS_UPLOADED + uploaded}:
                    found[name].append((path, file))
        return found


def _fold(name: str) -> str:
    return nfc(name).casefold().replace("\xa0", " ")
