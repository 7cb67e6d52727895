"""Paths: those that users give, and where everlearn keeps what it can make again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.locks import locked


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Unlike `Path.expanduser`, a mistyped `~name` is left as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_folder() -> Path:
    """`EVERLEARN_CACHE`, or the platform's cache folder. It may not exist yet."""
    return Path(os.environ.get("EVERLEARN_CACHE") or platformdirs.user_cache_dir("everlearn"))


def download_mark(path: Path) -> Path:
    """Beside a data set's file, this says that it can be downloaded again."""
    return path.with_name(f".{path.name}.downloaded")


@contextmanager
def cache_lock(lock_file: Path) -> Iterator[None]:
    """Hold a lock while writing in the cache. If a write fails, say how to move the cache."""
    try:
        with locked(lock_file):
            yield
    except (OSError, EverlearnError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if isinstance(error, InputError) or not isinstance(cause, OSError):
            raise
        raise EverlearnError(
            f"Cannot write in {lock_file.parent}: {cause.strerror or cause}. "
            "Make room there, or set EVERLEARN_CACHE to another folder."
        ) from cause
