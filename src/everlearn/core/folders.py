"""Paths: those that users give, and where everlearn keeps what it can make again."""

import os
from pathlib import Path

import platformdirs


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Unlike `Path.expanduser`, a mistyped `~name` is left as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_folder() -> Path:
    """`EVERLEARN_CACHE`, or the platform's cache folder. It may not exist yet."""
    return Path(os.environ.get("EVERLEARN_CACHE") or platformdirs.user_cache_dir("everlearn"))
