"""From a class to the name of its folder, and back."""

import hashlib
import os
import re
from urllib.parse import unquote

from everlearn.data.items import class_name
from everlearn.data.readers.files import is_hidden

UNKNOWN_FOLDER = "unknown"

_LONGEST_NAME = 200
# What any common file system refuses, hides or reads as part of a path.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|%(?=[0-9A-F]{2})|^\.|[. ]$')
_RESERVED = re.compile(rf"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|{UNKNOWN_FOLDER}", re.IGNORECASE)
_NO_LABEL = re.compile(r"no_label|_?unlabell?ed", re.IGNORECASE)  # CVAT, FiftyOne and Roboflow


def means_no_label(name: str) -> bool:
    """Whether it is what a tool calls the images that have no class."""
    return name == UNKNOWN_FOLDER or bool(_NO_LABEL.fullmatch(name))


def folder_name(label: str | None) -> str:
    """A different, harmless name for each class. Unsafe characters are written as in a URL."""
    if label is None:
        return UNKNOWN_FOLDER
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label)
    if _RESERVED.fullmatch(name) or means_no_label(name) or is_hidden(name):
        name = f"%{ord(name[0]):02X}{name[1:]}"
    if len(encoded := os.fsencode(name)) > _LONGEST_NAME:
        start = encoded[:_LONGEST_NAME].decode(errors="ignore")
        name = f"{start}-{hashlib.sha256(encoded).hexdigest()[:8]}"
    return name


def class_of_folder(name: str) -> str:
    """Only what `folder_name` would have written is decoded, so `50%20` stays as it is."""
    label = unquote(name)
    is_encoded = folder_name(label) == name and class_name(label) == label
    return class_name(label if is_encoded else name) or repr(name)
