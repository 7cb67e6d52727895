"""Filing images into folders by their labels. Nothing is overwritten. It needs no torch."""

import io
import itertools
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path, PurePath

from everlearn.core.errors import EverlearnError
from everlearn.core.files import sync_folder
from everlearn.core.log import warn
from everlearn.data.folder_names import folder_name
from everlearn.data.items import FileItem, Item
from everlearn.data.readers.files import DiskFile

_SCRATCH = ".everlearn-{}.partial"
_ABANDONED_SECONDS = 600


def file_into(folder: Path, item: Item, move: bool = False, white: float | None = None) -> Path:
    """Copy or move an image. A name that another image has taken gets a number."""
    on_disk = isinstance(item, FileItem) and isinstance(item.file, DiskFile)
    source = Path(item.file.path) if on_disk else None  # type: ignore[attr-defined]
    name, content = _as_file(item, white)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        target = _link_new(source, folder, name, content) if move and source else None
        if target is None:
            with _scratch_copy(folder, content, source) as scratch:
                target = _link_new(scratch, folder, name, content)
                target = target or _rename_new(scratch, folder, name, content)
        if move and source is None:
            warn(f"{item.name} is not a file of its own, so it was copied.")
        elif move and source is not None and not _is_in_place(source, target):
            sync_folder(folder)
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


def _free_name(folder: Path, name: PurePath, content: bytes) -> tuple[Path, bool]:
    """Where the image belongs, and whether an earlier run has put it there already."""
    numbered = (f"{name.stem} ({number}){name.suffix}" for number in itertools.count(2))
    target = folder / name
    while os.path.lexists(target):
        same_size = target.is_file() and target.stat().st_size == len(content)
        if same_size and target.read_bytes() == content:
            return target, True
        target = folder / next(numbered)
    return target, False


def _link_new(file: Path, folder: Path, name: PurePath, content: bytes) -> Path | None:
    """A hard link appears whole or not at all, and replaces nothing. None if none can be made."""
    if file.is_symlink():
        return None
    while True:
        target, is_there = _free_name(folder, name, content)
        try:
            if not is_there:
                os.link(file, target)
        except FileExistsError:  # another program took the name just now
            continue
        except OSError:
            return None
        return target


def _rename_new(scratch: Path, folder: Path, name: PurePath, content: bytes) -> Path:
    """For a file system without hard links, such as a memory card's."""
    target, is_there = _free_name(folder, name, content)
    return target if is_there else scratch.rename(target)


@contextmanager
def _scratch_copy(folder: Path, content: bytes, source: Path | None) -> Iterator[Path]:
    _remove_abandoned(folder)
    scratch = folder / _SCRATCH.format(uuid.uuid4().hex)
    mode = 0o666 if source is None else source.stat().st_mode & 0o777
    try:
        with open(scratch, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if source is not None:
            shutil.copystat(source, scratch)
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


@lru_cache(maxsize=4096)
def _remove_abandoned(folder: Path) -> None:
    """What killed runs left. Once for each folder, because listing a large one is slow."""
    for scratch in folder.glob(_SCRATCH.format("*")):
        with suppress(OSError):
            if time.time() - scratch.stat().st_ctime > _ABANDONED_SECONDS:
                scratch.unlink()


def _is_in_place(source: Path, target: Path) -> bool:
    """Whether removing the source would remove the target, too. Two hard links are safe."""
    same_folder = target.parent.samefile(source.parent)
    return target.samefile(source) and (same_folder or target.is_symlink())
