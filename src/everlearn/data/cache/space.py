"""What the cache folder holds, and keeping it within its bound."""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.folders import cache_folder, download_mark
from everlearn.core.locks import locked
from everlearn.data.cache.file import source_of

DEFAULT_GB = 20
KEPT_DAYS = 30
# Only these are ours: EVERLEARN_CACHE may name a folder that holds other things too.
FOLDERS = {
    "decoded": "Decoded images of runs",
    "embeddings": "Embeddings of unfinished lessons",
    "encoders": "Encoders, built for ONNX Runtime",
    "runs": "Checkpoints of runs on Ray workers",
    "weights": "Downloaded weights",
    "datasets": "Data sets",
}
_DOWNLOADS = ("weights", "datasets")
_IN_USE_SECONDS = 600


@dataclass(frozen=True)
class Entry:
    folder: str
    path: Path
    size: int
    used: float  # when it was last written, or read by a run


def bound() -> int:
    text = os.environ.get("EVERLEARN_CACHE_GB") or DEFAULT_GB
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 1e9)
    raise InputError(f"EVERLEARN_CACHE_GB must be a number of gigabytes, not {text!r}.")


def entries() -> list[Entry]:
    """Least recently used first."""
    found = []
    for folder in FOLDERS:
        for path in (cache_folder() / folder).glob("*/*" if folder == "datasets" else "*"):
            if path.name.endswith((".lock", ".downloaded")):
                continue
            with suppress(OSError):  # another process may remove it meanwhile
                inside = path.rglob("*") if path.is_dir() and not path.is_symlink() else ()
                states = [each.lstat() for each in (path, *inside)]
                size = sum(state.st_size for state in states[path.is_dir() :])
                found.append(Entry(folder, path, size, max(state.st_mtime for state in states)))
    return sorted(found, key=lambda entry: entry.used)


def clear() -> int:
    """Remove all but what is being written and the user's own data sets. Gives the bytes freed."""
    return sum(entry.size for entry in entries() if _remove(entry))


def trim(coming: int = 0) -> None:
    """Remove what is stale, and then the least recently used until `coming` more bytes fit."""
    made = _bounded_entries()
    excess = sum(entry.size for entry in made) + coming - bound()
    for entry in made:
        source = source_of(entry.path) if entry.path.suffix == ".pixels" else ""
        is_orphan = source and not os.path.lexists(source)
        is_stale = is_orphan or entry.used < time.time() - KEPT_DAYS * 86400
        if (excess > 0 or is_stale) and _remove(entry):
            excess -= entry.size


def make_room(coming: int) -> None:
    def free_bytes() -> int:
        return shutil.disk_usage(cache_folder()).free

    # Nothing is removed for a file that could not fit even then.
    if coming <= free_bytes() + sum(entry.size for entry in _bounded_entries()):
        trim(coming)
    if coming > (free := free_bytes()):
        raise EverlearnError(
            f"The decoded images need {coming / 1e9:.1f} GB, and {cache_folder()} has "
            f"{free / 1e9:.1f} GB free. Lower data.size, use fewer images, run "
            "'everlearn cache --clear', or set EVERLEARN_CACHE to another folder."
        )


def _bounded_entries() -> list[Entry]:
    return [entry for entry in entries() if entry.folder not in _DOWNLOADS]


def _remove(entry: Entry) -> bool:
    def give_up() -> None:
        raise BlockingIOError

    path = entry.path
    if entry.folder == "datasets" and not download_mark(path).exists():
        return False
    if path.suffix == ".partial" and entry.used > time.time() - _IN_USE_SECONDS:
        return False
    try:
        if path.is_dir() and not path.is_symlink():
            with locked(path / ".lock", give_up):  # a run in progress holds this
                shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
            download_mark(path).unlink(missing_ok=True)
    except (OSError, EverlearnError):
        return False
    return True
