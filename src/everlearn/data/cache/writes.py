"""Writing in the cache folder: one process at a time, whole files only, plain messages."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import remove_leftovers, replacing


@contextmanager
def locked(lock: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock))
        except OSError as error:
            raise _cannot_write(lock.parent, error) from error
        yield


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success. Use it inside `locked`."""
    try:
        remove_leftovers(path)
        with replacing(path) as scratch:
            yield scratch
    except EverlearnError as error:
        if isinstance(error, InputError) or not isinstance(error.__cause__, OSError):
            raise
        raise _cannot_write(path.parent, error.__cause__) from error


def _cannot_write(folder: Path, error: OSError) -> EverlearnError:
    return EverlearnError(
        f"Cannot write in {folder}: {error.strerror or error}. "
        "Make room there, or set EVERLEARN_CACHE to another folder."
    )
