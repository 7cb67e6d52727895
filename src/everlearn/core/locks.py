"""Locks that make processes take turns with a file or a folder."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from everlearn.core.errors import EverlearnError


@contextmanager
def locked(lock_file: Path, if_busy: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Wait for the lock, after calling `if_busy`, which may warn, or raise to give up.

    A thread may take a lock that it holds. The system frees the lock if the process dies.
    """
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            lock_file.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(lock_file, is_singleton=True)
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except Timeout:
                if_busy()
                stack.enter_context(lock)
        except OSError as error:
            raise EverlearnError(f"Cannot write {lock_file}: {error.strerror or error}.") from error
        yield
