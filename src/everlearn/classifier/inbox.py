"""Filing images into folders by their labels. Nothing is overwritten. It needs no torch."""

import hashlib
import io
import itertools
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePath
from urllib.parse import unquote

from everlearn.core.errors import EverlearnError
from everlearn.core.log import warn
from everlearn.data.items import FileItem, Item
from everlearn.data.readers.files import DiskFile

UNKNOWN_FOLDER = "unknown"

_LONGEST_NAME = 200
# What any common file system refuses, hides or reads as part of a path.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|%(?=[0-9A-F]{2})|^\.|[. ]$')
_RESERVED = re.compile(rf"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|{UNKNOWN_FOLDER}", re.IGNORECASE)


def folder_name(label: str | None) -> str:
    """A different, harmless name for each class. Unsafe characters are written as in a URL."""
    if label is None:
        return UNKNOWN_FOLDER
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label)
    if _RESERVED.fullmatch(name):
        name = f"%{ord(name[0]):02X}{name[1:]}"
    if len(encoded := os.fsencode(name)) > _LONGEST_NAME:
        start = encoded[:_LONGEST_NAME].decode(errors="ignore")
        name = f"{start}-{hashlib.sha256(encoded).hexdigest()[:8]}"
    return name


def warn_of_sorted_folders(new_classes: Iterable[str]) -> None:
    """Only the user knows whether a folder was named by `folder_name`, so it is not decoded."""
    for name in new_classes:
        if name == UNKNOWN_FOLDER:
            warn(
                f"There is now a class named {name!r}. If it is the folder that predict "
                "--sort-into fills with images of no class, forget this class."
            )
        elif (label := unquote(name)) != name and folder_name(label) == name:
            warn(
                f"There is now a class named {name!r}. If it is the folder that predict "
                f"--sort-into made for {label!r}, rename it to that, with --join."
            )


def file_into(folder: Path, item: Item, move: bool = False, white: float | None = None) -> Path:
    """Copy or move an image. A name that another image has taken gets a number."""
    on_disk = isinstance(item, FileItem) and isinstance(item.file, DiskFile)
    source = Path(item.file.path) if on_disk else None  # type: ignore[attr-defined]
    name, content = _as_file(item, white)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        target = _write_new(folder, name, content, source)
        if move and source is None:
            warn(f"{item.name} is not a file of its own, so it was copied.")
        elif move and source is not None and not target.samefile(source):
            source.unlink()
    except OSError as error:
        where = error.filename or folder
        raise EverlearnError(f"Cannot file {item.name}: {where}: {error.strerror}.") from error
    return target


def _as_file(item: Item, white: float | None) -> tuple[PurePath, bytes]:
    name, content = PurePath(folder_name(PurePath(item.name).name)), item.content()
    if isinstance(content, bytes) and isinstance(item, FileItem):
        return name, content
    png = io.BytesIO()
    item.open(white=white).save(png, "PNG")
    return PurePath(f"{name}.png"), png.getvalue()


def _write_new(folder: Path, name: PurePath, content: bytes, source: Path | None) -> Path:
    mode = 0o666 if source is None else source.stat().st_mode & 0o777
    for number in itertools.count(1):
        target = folder / (name if number == 1 else f"{name.stem} ({number}){name.suffix}")
        try:
            file = open(target, "xb", opener=lambda path, flags: os.open(path, flags, mode))  # noqa: SIM115
        except FileExistsError:
            same_size = target.is_file() and target.stat().st_size == len(content)
            if same_size and target.read_bytes() == content:  # an earlier run put it there
                break
            continue
        try:
            with file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            target.unlink()
            raise
        if source is not None:
            shutil.copystat(source, target)
        break
    return target
