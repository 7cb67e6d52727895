"""Zip and tar files, read in place. A member's name is never used as a path to write to."""

import atexit
import io
import os
import shutil
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

from everlearn.core.errors import EverlearnError, InputError
from everlearn.data.readers.files import (
    DiskFile,
    File,
    Tree,
    in_order,
    is_hidden,
    stamp,
    unreadable,
)

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_MEMBERS = 2_000_000
MAX_EXPANSION = 100  # times the archive's own size; real images hardly compress
ALWAYS_ALLOWED_BYTES = 2**30

_zip_lock = threading.Lock()
_Members = Iterator[tuple[str, File | None]]  # None marks a folder


@dataclass(frozen=True, slots=True)
class _ZipMember:
    name: str
    size: int
    archive: str
    member: str

    def open(self) -> IO[bytes]:
        with _zip_lock:
            archive = _open_zip(self.archive, stamp(self.archive), os.getpid())
            member = archive.open(self.member)
        with member:
            return io.BytesIO(member.read(self.size + 1))  # bounded even if the size is a lie


@dataclass(frozen=True, slots=True)
class _Slice:
    name: str
    size: int
    path: str
    offset: int

    def open(self) -> IO[bytes]:
        with Path(self.path).open("rb") as file:
            file.seek(self.offset)
            return io.BytesIO(file.read(self.size))


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(262)
    return (
        start.startswith((b"PK\x03\x04", b"PK\x05\x06", b"\x1f\x8b", b"BZh", b"\xfd7zXZ"))
        or start[257:] == b"ustar"
        or path.name.lower().endswith(SUFFIXES)
    )


def list_archive(path: Path) -> Tree:
    files: dict[str, File] = {}
    folders = []
    try:
        with path.open("rb") as stream:
            is_zip = stream.read(2) == b"PK" or path.suffix.lower() == ".zip"
        for key, file in _zip_members(path) if is_zip else _tar_members(path):
            if not key or any(is_hidden(part) for part in key.split("/")):
                continue
            if file is None:
                folders.append(key)
            else:
                files[key] = file
    except EverlearnError:
        raise
    except Exception as error:  # each decompressor has its own kind of error
        raise unreadable(DiskFile.at(path), error) from error
    return Tree(path, in_order(files), sorted(folders), packed=True)


def _key(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _check_limits(path: Path, packed: int, members: int, unpacked: int) -> None:
    if members > MAX_MEMBERS:
        raise InputError(f"{path} is over the limit of {MAX_MEMBERS:,} files in one archive.")
    if unpacked > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"{path} would unpack to {unpacked / 2**30:.1f} GiB or more, over the limit of "
            f"{MAX_EXPANSION} times its size. If you trust it, unpack it and give the folder."
        )


@lru_cache(maxsize=8)
def _open_zip(path: str, version: tuple[int, ...], process: int) -> zipfile.ZipFile:
    """Each process opens its own, because forked ones would share a file position."""
    return zipfile.ZipFile(path)


def _zip_members(path: Path) -> _Members:
    absolute = str(path.absolute())
    members = _open_zip(absolute, stamp(absolute), os.getpid()).infolist()
    _check_limits(path, path.stat().st_size, len(members), sum(m.file_size for m in members))
    for member in members:
        if member.flag_bits & 0x1:
            raise InputError(f"{path} needs a password. Unpack it and give the folder.")
        name = member.filename
        if not member.flag_bits & 0x800:
            with suppress(UnicodeError):  # macOS writes UTF-8 names without saying so
                name = name.encode("cp437").decode("utf-8")
        key = _key(name)
        file = _ZipMember(f"{path}/{key}", member.file_size, absolute, member.filename)
        yield key, None if name.endswith(("/", "\\")) else file


def _tar_members(path: Path) -> _Members:
    packed, unpacked = path.stat().st_size, 0
    places: dict[str, tuple[int, str, int]] = {}
    with tarfile.open(path) as archive:
        plain = isinstance(archive.fileobj, io.BufferedReader)
        spool = None if plain else _new_spool()
        for count, member in enumerate(archive, 1):
            unpacked += member.size
            _check_limits(path, packed, count, unpacked)
            key = _key(member.name)
            if member.isdir():
                yield key, None
            elif member.islnk() and _key(member.linkname) in places:
                places[key] = places[_key(member.linkname)]
            elif member.isfile() and spool:
                places[key] = member.size, str(spool), _append(spool, archive, member)
            elif member.isfile():
                places[key] = member.size, str(path.absolute()), member.offset_data
        _check_end(archive, plain)
    for key, place in places.items():
        yield key, _Slice(f"{path}/{key}", *place)


def _new_spool() -> Path:
    """A compressed tar can only be read in order, so its members go into one temporary file."""
    folder = tempfile.mkdtemp(prefix="everlearn-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder, "members")


def _append(spool: Path, archive: tarfile.TarFile, member: tarfile.TarInfo) -> int:
    content = archive.extractfile(member)
    assert content is not None
    try:
        with spool.open("ab") as file:
            offset = file.tell()
            shutil.copyfileobj(content, file)
    except OSError as error:
        if error.errno is None:  # from the decompressor, not the disk
            raise
        raise EverlearnError(
            f"Cannot unpack {archive.name!s} in {spool.parent.parent}: {error.strerror}. "
            "Free some space, or set TMPDIR to another folder."
        ) from error
    return offset


def _check_end(archive: tarfile.TarFile, plain: bool) -> None:
    """tarfile takes a cut-off or damaged header for the end, and stops before the checksum."""
    assert archive.fileobj is not None
    if plain:
        archive.fileobj.seek(archive.offset)
    rest = archive.fileobj.read(2**20)
    if not rest or any(rest[: tarfile.BLOCKSIZE]):
        raise EOFError("it ends early")
