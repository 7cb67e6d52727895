"""The command line: parsing and printing only. Commands import torch when they run, not before."""

import logging
import os
import sys
from collections.abc import Sequence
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
        app(arguments, prog_name="everlearn")
    except InputError as error:
        _fail(str(error), 2)
    except EverlearnError as error:
        _fail(str(error), 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}.", 1)
    except (MemoryError, RuntimeError) as error:
        out_of_memory = ("can't allocate memory", "out of memory")
        if isinstance(error, RuntimeError) and not any(
            sign in str(error) for sign in out_of_memory
        ):
            raise
        _fail("Out of memory. Lower the image size, the width, or the batch or memory size.", 1)


def _fail(message: str, status: int) -> NoReturn:
    print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(status)
