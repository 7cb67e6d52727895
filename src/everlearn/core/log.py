"""Warnings for the user. They all go to the logger "everlearn", which the command line prints."""

import logging
import sys

from everlearn.core.text import printable

LOGGER = logging.getLogger("everlearn")


def warn(message: str) -> None:
    LOGGER.warning("%s", printable(message))


def note(message: str, quiet: bool = False) -> None:
    """A line about progress, on standard error."""
    if not quiet:
        print(printable(message), file=sys.stderr)
