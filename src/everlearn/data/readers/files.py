"""Files on disk and files inside archives behind one interface, so each layout is read once."""

import errno
import io
import os
import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Protocol

from everlearn.core.errors import EverlearnError, InputError
from everlearn.data.images import is_image_name
from everlearn.data.images.limits import out_of_memory

MAX_DEPTH = 64
MAX_FILES = 5_000_000

# What operating systems, network drives and sync tools keep among the user's files.
# Only exact names that no class would have, because these are passed over without a word.
_HIDDEN = re.compile(
    r"""
    \..* | ~\$.* | __macosx | __pycache__ | (eh)?thumbs\.db | desktop\.ini | icon\r | lost\+found
    | system\ volume\ information | found\.\d{3} | (?-i:RECYCLER) | dfsrprivate | _gsdata_
    | network\ trash\ folder | temporary\ items | thevolumesettingsfolder | nas_prog
    | [@\#]recycle | \$recycle\.bin | [@\#~]snapshots? | @recently-snapshot | @__thumb | @eadir
    | @syno(drive|eastream|resource) | @sharebin | @transcode | @tmp
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


class File(Hashable, Protocol):
    """Picklable, and readable from several threads."""

    @property
    def name(self) -> str:
        """Where it is, for messages."""

    @property
    def size(self) -> int: ...

    def open(self) -> IO[bytes]: ...


@dataclass(frozen=True, slots=True)
class DiskFile:
    name: str
    path: str  # absolute, because a worker process may have another working folder

    @classmethod
    def at(cls, path: str | Path) -> "DiskFile":
        return cls(str(path), str(Path(path).absolute()))

    @property
    def size(self) -> int:
        return Path(self.path).stat().st_size

    def open(self) -> IO[bytes]:
        return Path(self.path).open("rb")


@dataclass(frozen=True, slots=True, eq=False)
class MemoryFile:
    """Its name is only text, and never leads to the disk. Without content, it is missing."""

    name: str
    content: bytes | None = field(repr=False)

    @property
    def size(self) -> int:
        return len(self.content or b"")

    def open(self) -> IO[bytes]:
        if self.content is None:
            raise FileNotFoundError(errno.ENOENT, "No such file")
        return io.BytesIO(self.content)


@dataclass(frozen=True)
class Tree:
    """The visible content of a folder or an archive, by relative path with forward slashes."""

    path: Path
    files: dict[str, File]
    folders: list[str]
    packed: bool = False
    is_one_file: bool = False
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def media(self) -> dict[str, File]:
        """The images and videos."""
        from everlearn.data.frames.video import is_video  # which imports this module

        return {key: f for key, f in self.files.items() if is_image_name(key) or is_video(f)}

    def named(self, name: str) -> File | None:
        """The one file of this name, at any depth."""
        found = [file for key, file in self.files.items() if base_name(key) == name]
        if len(found) > 1:
            raise InputError(
                f"{self.path} holds both {found[0].name} and {found[1].name}. "
                "Give the folder of one data set."
            )
        return found[0] if found else None

    def needed(self, name: str) -> File:
        if file := self.named(name):
            return file
        raise InputError(f"{self.path} is incomplete: the file {name} is missing.")


def list_folder(root: Path, levels: int | None = None) -> Tree:
    """Follows links, except those that lead back to a folder being listed.

    With `levels`, it is a search: deeper folders and unreadable ones are passed over.
    """
    files: dict[str, File] = {}
    folders: list[str] = []
    absolute = str(root.absolute())

    def visit(folder: str, prefix: str, above: tuple[Path, ...]) -> None:
        if len(above) > MAX_DEPTH + 1:
            raise too_deep(root, prefix)
        if len(files) + len(folders) > MAX_FILES:
            raise InputError(f"{root} is over the limit of {MAX_FILES:,} files and folders.")
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not is_hidden(entry.name)]
        for entry in visible:
            key = prefix + entry.name
            is_link = entry.is_symlink() or getattr(entry, "is_junction", bool)()
            if is_link and not os.path.exists(entry.path):  # noqa: PTH110
                files[key] = DiskFile(entry.path, f"{absolute}/{key}")  # to be reported
            elif entry.is_file():
                files[key] = DiskFile(entry.path, f"{absolute}/{key}")
            elif entry.is_dir():
                if levels and (len(above) > levels or not os.access(entry.path, os.R_OK)):
                    continue
                real = Path(entry.path).resolve() if is_link else above[-1] / entry.name
                if real not in above and not (
                    is_link and any(p.is_relative_to(real) for p in above)
                ):
                    folders.append(key)
                    visit(entry.path, f"{key}/", (*above, real))

    try:
        visit(str(root), "", (root.resolve(),))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return Tree(root, in_order(files), sorted(folders))


def too_deep(root: object, key: str) -> InputError:
    return InputError(f"{root}/{key[:60]}… is over the limit of {MAX_DEPTH} levels of folders.")


def in_order(files: dict[str, File]) -> dict[str, File]:
    """The same order on every system, whichever Unicode form it stores names in."""
    return {key: files[key] for key in sorted(files, key=lambda key: (nfc(key), key))}


def read_bytes(file: File) -> bytes:
    try:
        with file.open() as stream:
            return stream.read()
    except Exception as error:  # zip's decompressors each have their own kind of error
        raise unreadable(file, error) from error


def read_text(file: File, warnings: list[str]) -> str:
    from bs4 import UnicodeDammit

    # In a fixed order, because a list holds too little language for a statistical guess.
    decoded = UnicodeDammit(read_bytes(file), user_encodings=["utf-8", "windows-1252"])
    if not (decoded.original_encoding or "utf").startswith("utf"):
        warnings.append(f"{file.name} is not UTF-8, so it was read as {decoded.original_encoding}.")
    return decoded.unicode_markup or ""


def unreadable(file: File, error: object) -> EverlearnError:
    if isinstance(error, MemoryError):
        return out_of_memory(file.name)
    if reason := getattr(error, "strerror", None):
        return InputError(f"Cannot read {file.name}: {reason}.")
    reason = str(error).strip().partition("\n")[0].rstrip(".:")[:200]
    return InputError(f"{file.name} is damaged ({reason}). Replace it with a good copy.")


def stamp(path: str | Path) -> tuple[int, ...]:
    """Changes whenever the file does, even if its size and modification time are put back."""
    try:
        status = Path(path).stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def canonical(path: Path) -> Path:
    """One spelling for a source. A linked file stays put: a list's paths start from there."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def is_hidden(name: str) -> bool:
    return bool(_HIDDEN.fullmatch(name))


def base_name(key: str) -> str:
    return key.rpartition("/")[2]


def folder_name(key: str) -> str:
    return key.rpartition("/")[0]


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)
