"""Warnings for the user. They all go to the logger "everlearn", which the command line prints."""

import logging

from everlearn.core.text import printable

LOGGER = logging.getLogger("everlearn")


def warn(message: str) -> None:
    LOGGER.warning("%s", printable(message))
