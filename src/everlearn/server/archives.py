"""An uploaded archive as a file, so that it is read by the same rules as on the command line."""

import asyncio
import os
import tarfile
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePosixPath

from starlette.exceptions import HTTPException
from starlette.requests import Request

from everlearn.classifier.inbox import folder_name
from everlearn.core.errors import InputError
from everlearn.data.readers.archives import list_archive
from everlearn.data.readers.files import DiskFile, File, MemoryFile
from everlearn.server import limits
from everlearn.server.errors import Refusal
from everlearn.server.scratch import scratch_folder, without_folder
from everlearn.server.uploads import ARCHIVES, Upload, archive_kind, media_type

UNNAMED = "upload"


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


@asynccontextmanager
async def read_archive(request: Request, name: str | None) -> AsyncIterator[Path]:
    """The file is named after the archive, because that is the class of its loose images."""
    stem = PurePosixPath((name or UNNAMED).replace("\\", "/")).stem
    with scratch_folder() as folder:
        path = folder / f"{folder_name(stem or UNNAMED)}.{ARCHIVES[media_type(request)]}"
        with path.open("w+b") as file:
            try:
                async for chunk in request.stream():
                    await asyncio.to_thread(file.write, chunk)
                file.seek(0)
                if not archive_kind(file.read(262)):
                    message = f"{path.name} is neither a zip nor an uncompressed tar."
                    raise Refusal(400, "bad_archive", message, [name or path.name])
                file.flush()
                yield path
            finally:
                with suppress(OSError):
                    os.truncate(path, 0)  # frees the space even if a reader still has it open


def members(path: Path) -> Mapping[str, File]:
    try:
        return list_archive(DiskFile.at(path)).files
    except InputError as error:
        raise Refusal(400, "bad_archive", str(error), [path.name]) from error


def as_members(uploads: Iterable[Upload]) -> dict[str, File]:
    files: dict[str, File] = {}
    for number, upload in enumerate(uploads):
        key = f"{number}/{upload.name}" if upload.name in files else upload.name
        files[key] = MemoryFile(upload.name, upload.content)
    return files


def unzip_into(target: Path, files: Mapping[str, File], strict: bool) -> list[str]:
    """Write a tar in which each zip has become a folder. Returns why any zip was skipped."""
    skipped: list[str] = []
    with tarfile.open(target, "w") as archive:
        for key, file in _unzipped(files, strict, skipped):
            if archive.offset + file.size > limits.ARCHIVE_BYTES:
                limit = limits.ARCHIVE_BYTES // limits.MIB
                raise HTTPException(413, f"The zips unpack to over the limit of {limit:,} MiB.")
            member = tarfile.TarInfo(key)
            member.size = file.size
            try:
                content = file.open()
            except MemoryError:
                raise
            except Exception as error:  # each decompressor has its own kind of error
                _skip(key, str(error), strict, skipped)
                continue
            with content:
                archive.addfile(member, content)
    return skipped


def _unzipped(
    files: Mapping[str, File], strict: bool, skipped: list[str]
) -> Iterator[tuple[str, File]]:
    for key, file in files.items():
        if not is_zip(key):
            yield key, file
            continue
        try:
            inside = list_archive(file).files
        except InputError as error:
            _skip(key, without_folder(str(error)), strict, skipped)
            continue
        folder = key[: -len(".zip")]
        wrapper = f"{PurePosixPath(folder).name}/"  # roses.zip usually holds one folder, roses
        if not all(name.startswith(wrapper) for name in inside):
            wrapper = ""
        for name, member in inside.items():
            path = f"{folder}/{name.removeprefix(wrapper)}"
            # A zip may lie beside its own unpacked folder, and must not replace those files.
            yield f"{folder}/zip/{name}" if path in files else path, member


def _skip(key: str, reason: str, strict: bool, skipped: list[str]) -> None:
    if strict:
        raise Refusal(400, "bad_archive", f"{key}: {reason}", [key])
    skipped.append(f"{key}: {reason}")
