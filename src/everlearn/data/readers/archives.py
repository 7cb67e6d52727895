"""Zip and tar files, read in place. A member's name is never used as a path to write to."""

import io
import os
import shutil
import tarfile
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

from everlearn.core.errors import EverlearnError, InputError
from everlearn.data.frames.video import is_media_name
from everlearn.data.readers.files import (
    MAX_DEPTH,
    DiskFile,
    File,
    MemoryFile,
    Tree,
    in_order,
    is_hidden,
    stamp,
    too_deep,
    unreadable,
)

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_MEMBERS = 2_000_000
MAX_EXPANSION = 100  # times the archive's own size; real images hardly compress
ALWAYS_ALLOWED_BYTES = 2**30

_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_UTF8_FLAG, _PASSWORD_FLAG = 0x800, 0x1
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
        return io.BytesIO(_unzip(archive, self.member, self.size))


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


@dataclass(frozen=True, slots=True, eq=False)
class _LocalMember:
    """A member that only this process can reach, so another process is sent its bytes."""

    name: str
    size: int
    read: Callable[[], bytes]

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.read())

    def __reduce__(self) -> tuple[type, tuple[str, bytes]]:
        try:
            return MemoryFile, (self.name, self.read())
        except MemoryError:
            raise
        except Exception:  # the worker skips and names it, as an empty file
            return MemoryFile, (self.name, b"")


class _Spool:
    """A compressed tar can only be read in order, so its members go into one temporary file.

    The file has no name, so the system removes it however the process ends.
    """

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, name: str, content: IO[bytes]) -> _LocalMember:
        offset = self._file.tell()
        try:
            shutil.copyfileobj(content, self._file)
            self._file.flush()
        except OSError as error:
            if error.errno is None:  # from the decompressor, not the disk
                raise
            raise EverlearnError(
                f"Cannot unpack {name} in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or set TMPDIR to another folder."
            ) from error
        size = self._file.tell() - offset
        return _LocalMember(name, size, partial(self._read, offset, size))

    def _read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


def is_archive(file: File) -> bool:
    return _kind(file) is not None


def _kind(file: File) -> Callable[[File, list[str]], _Members] | None:
    """Its reader, by content. A damaged archive is known by its name, to be called damaged."""
    name = file.name.lower()
    if is_media_name(name):
        return None
    try:
        with file.open() as stream:
            start = stream.read(262)
    except OSError as error:
        raise unreadable(file, error) from error
    if start.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or start[257:] == b"ustar":
        return _tar_members
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")) or name.endswith(".zip"):
        return _zip_members
    return _tar_members if name.endswith(SUFFIXES) else None


def list_archive(archive: File) -> Tree:
    files: dict[str, File] = {}
    folders: list[str] = []
    warnings: list[str] = []
    try:
        for key, file in (_kind(archive) or _tar_members)(archive, warnings):
            if key.count("/") > MAX_DEPTH:
                raise too_deep(archive.name, key)
            if not key or any(is_hidden(part) for part in key.split("/")):
                continue
            if file is None:
                folders.append(key)
            else:
                files[key] = file
    except EverlearnError:
        raise
    except Exception as error:  # each decompressor has its own kind of error
        raise unreadable(archive, error) from error
    return Tree(Path(archive.name), in_order(files), sorted(folders), True, warnings=warnings)


def _key(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _check_limits(path: str, packed: int, members: int, unpacked: int) -> None:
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


def _unzip(archive: zipfile.ZipFile, name: str, size: int) -> bytes:
    with _zip_lock:
        member = archive.open(name)
    with member:
        return member.read(size + 1)  # bounded even if the size is a lie


def _zip_members(file: File, warnings: list[str]) -> _Members:
    path = file.path if isinstance(file, DiskFile) else None
    archive = _open_zip(path, stamp(path), os.getpid()) if path else zipfile.ZipFile(file.open())
    members = archive.infolist()
    _check_limits(file.name, file.size, len(members), sum(m.file_size for m in members))
    for member in members:
        if member.flag_bits & _PASSWORD_FLAG:
            raise InputError(f"{file.name} needs a password. Unpack it and give the folder.")
        if member.compress_type not in _ZIP_METHODS:
            raise InputError(
                f"{file.name} is compressed in a way that Python cannot read, such as Deflate64. "
                "Unpack it and give the folder."
            )
        name, size = member.filename, member.file_size
        if not member.flag_bits & _UTF8_FLAG and member.orig_filename == name:
            try:
                name = name.encode("cp437").decode("utf-8")  # macOS does not say that it is UTF-8
            except UnicodeError:
                warnings[:] = warnings or [
                    f"{file.name} does not state the encoding of its names, so it was guessed. "
                    f"If {name!r} looks wrong, unpack the zip and give the folder."
                ]
        key = _key(name)
        if name.endswith(("/", "\\")):
            yield key, None
        elif path:
            yield key, _ZipMember(f"{file.name}/{key}", size, path, member.filename)
        else:
            read = partial(_unzip, archive, member.filename, size)
            yield key, _LocalMember(f"{file.name}/{key}", size, read)


def _tar_members(file: File, warnings: list[str]) -> _Members:
    packed, unpacked = file.size, 0
    found: dict[str, _Slice | _LocalMember] = {}
    with file.open() as stream, tarfile.open(fileobj=stream) as archive:
        plain = archive.fileobj is stream
        path = file.path if plain and isinstance(file, DiskFile) else ""
        spool = None if path else _Spool()
        for count, member in enumerate(archive, 1):
            unpacked += member.size
            _check_limits(file.name, packed, count, unpacked)
            key = _key(member.name)
            name = f"{file.name}/{key}"
            if member.isdir():
                yield key, None
            elif member.islnk() and _key(member.linkname) in found:
                found[key] = replace(found[_key(member.linkname)], name=name)
            elif member.isfile() and spool and (content := archive.extractfile(member)):
                found[key] = spool.add(name, content)
            elif member.isfile():
                found[key] = _Slice(name, member.size, path, member.offset_data)
        _check_end(archive, plain)
    yield from found.items()


def _check_end(archive: tarfile.TarFile, plain: bool) -> None:
    """tarfile takes a cut-off or damaged header for the end, and stops before the checksum."""
    assert archive.fileobj is not None
    if plain:
        archive.fileobj.seek(archive.offset)
    rest = archive.fileobj.read(2**20)
    if not rest or any(rest[: tarfile.BLOCKSIZE]):
        raise EOFError("it ends early")
