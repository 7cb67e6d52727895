"""Locks that make processes take turns with a file or a folder."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from filelock import BaseFileLock


@contextmanager
def locked(lock_file: Path, if_busy: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Wait for the lock, after calling `if_busy`, which may warn, or raise to give up.

    A thread may take a lock that it holds. The system frees the lock if the process dies.
    The file is removed afterwards.
    """
    from filelock import FileLock

    lock = FileLock(lock_file, is_singleton=True)
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        _acquire(lock, lock_file, if_busy)
    except OSError as error:
        raise EverlearnError(f"Cannot write {lock_file}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        lock.release()
        if not lock.is_locked:
            with suppress(OSError):
                _remove_if_free(lock_file, wait=False)


def _acquire(lock: "BaseFileLock", lock_file: Path, if_busy: Callable[[], object]) -> None:
    from filelock import Timeout

    timeout = 0
    while True:
        try:
            lock.acquire(timeout=timeout)
            return
        except Timeout:
            pass
        except PermissionError:
            if sys.platform == "win32" or not lock_file.exists() or os.access(lock_file, os.W_OK):
                raise
            if _remove_if_free(lock_file, wait=bool(timeout)):
                continue
        if_busy()
        timeout = -1


def _remove_if_free(lock_file: Path, wait: bool) -> bool:
    """Remove it while holding it: filelock makes a waiter that gets a removed file start again.

    This needs no right to write to the file, which another user may have left.
    """
    if sys.platform == "win32":  # which refuses while anyone has it open
        lock_file.unlink(missing_ok=True)
        return True
    import fcntl

    try:
        with lock_file.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if os.fstat(file.fileno()).st_nlink:
                lock_file.unlink()
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True
