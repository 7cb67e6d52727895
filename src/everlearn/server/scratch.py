"""Temporary folders for uploads and downloads. Those of a killed server go at the next start."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "everlearn-upload-"
_LOCK = ".lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, _LOCK), thread_local=False),
    ):
        yield Path(folder)


def remove_leftovers() -> None:
    """The system frees a lock when its process dies."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        if not lock.parent.is_symlink() and not lock.is_symlink():
            with suppress(OSError):  # it is in use, or another user's
                with FileLock(lock, timeout=0):
                    pass
                shutil.rmtree(lock.parent)


def without_folder(text: str) -> str:
    """Name an archive's members as its sender knows them."""
    if _PREFIX not in text:
        return text
    root = re.escape(tempfile.gettempdir())
    return re.sub(rf"({root}.|\S*){_PREFIX}\w+[/\\](upload\.(zip|tar)/)?", "", text)
