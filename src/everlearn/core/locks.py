"""Locks that make processes take turns with a file or a folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from everlearn.core.errors import EverlearnError


@contextmanager
def locked(
    lock_file: Path, if_busy: Callable[[], object] = lambda: None, keep: bool = False
) -> Iterator[None]:
    """Wait for the lock, after calling `if_busy`, which may warn, or raise to give up.

    A thread may take a lock that it holds. The system frees the lock if the process dies.
    `keep` leaves the file behind. On NFS, removing it could let two waiters in at once.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(lock_file, mode=0o666, is_singleton=True)  # a colleague may be next
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if_busy()
            lock.acquire()
    except OSError as error:
        raise EverlearnError(f"Cannot write {lock_file}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        if not keep and lock.lock_counter == 1:
            with suppress(OSError):  # filelock makes a waiter that gets a removed file start again
                lock_file.unlink()
        lock.release()
