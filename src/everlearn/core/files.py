"""Writes that either happen whole or leave the old file as it was."""

import errno
import glob
import os
import stat
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from everlearn.core.errors import EverlearnError, InputError

_SUFFIX = ".partial"
_WINDOWS = sys.platform == "win32"
_RETRY_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 1, 2)


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place if the block succeeds.

    A file that exists keeps its owner and mode, and its new content is never more open than
    that. A `private` file is for this user alone, whatever was there before.
    """
    target = real_path(path)  # write through a symbolic link, not over it
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{_SUFFIX}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        old = target.stat() if target.exists() and not private else None
        if old:
            require_writable(path)
        scratch.touch(0o600 if old or private else 0o666, exist_ok=False)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if old:
            _copy_access(old, scratch)
        _replace(scratch, target)
        sync_folder(target.parent)
    except OSError as error:
        raise EverlearnError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def real_path(path: Path) -> Path:
    """With all links followed."""
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise InputError(f"{path} is a link that leads back to itself.") from error
    return path.resolve()


def require_writable(path: Path) -> None:
    """Renaming over a read-only file would succeed, and so would anything that root does."""
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InputError(f"{path} is read-only. Make it writable, or work on a copy.")


def sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut. Windows and some network drives cannot do this."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_leftovers(path: Path) -> None:
    """Delete the scratch files of killed writers. Call it only while holding the path's lock."""
    target = real_path(path)
    for leftover in target.parent.glob(f".{glob.escape(target.name)}.*{_SUFFIX}"):
        if leftover.name.rsplit(".", 2)[0] == f".{target.name}":  # not those of model.old
            with suppress(OSError):
                leftover.unlink()


def _copy_access(old: os.stat_result, new: Path) -> None:
    if hasattr(os, "chown"):
        for owner in (-1, old.st_uid):  # only root may give a file away
            with suppress(OSError):
                os.chown(new, owner, old.st_gid)
    mode = stat.S_IMODE(old.st_mode)
    if new.stat().st_gid != old.st_gid:  # another group gets no more than everyone
        mode = mode & ~0o070 | (mode & 0o007) << 3
    with suppress(PermissionError):  # some file systems have no modes
        new.chmod(mode)


def _replace(scratch: Path, target: Path) -> None:
    """Windows refuses while a reader or a virus scanner has either file open."""
    for seconds in _RETRY_SECONDS if _WINDOWS else ():
        with suppress(PermissionError):
            scratch.replace(target)
            return
        time.sleep(seconds)
    scratch.replace(target)
