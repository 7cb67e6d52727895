"""The command line: parsing and printing only. Commands import what they need as they run."""

import errno
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.log import LOGGER
from everlearn.core.text import printable


class _PrintWarnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print("Warning:", record.getMessage(), file=sys.stderr)  # a progress bar may replace stderr


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 on success, 2 for bad input or settings, and 1 for other failures."""
    from everlearn.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a name that the terminal cannot show is no error
            stream.reconfigure(errors="backslashreplace")
    LOGGER.handlers = [_PrintWarnings()]
    try:
        with _unwinding_on_sigterm():
            app(arguments, prog_name="everlearn")
    except InputError as error:
        _fail(str(error), 2)
    except EverlearnError as error:
        _fail(str(error), 1)
    except OSError as error:
        if _is_closed_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}.", 1)
    except (MemoryError, RuntimeError) as error:
        out_of_memory = ("can't allocate memory", "out of memory")
        if isinstance(error, RuntimeError) and not any(
            sign in str(error) for sign in out_of_memory
        ):
            raise
        _fail("Out of memory. Lower the image size, the width, or the batch or memory size.", 1)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default, SIGTERM ends Python at once and leaves temporary files behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


def _is_closed_pipe(error: OSError) -> bool:
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or on_windows


def _fail(message: str, status: int) -> NoReturn:
    print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(status)
