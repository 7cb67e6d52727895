"""Where everlearn keeps what it can make again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """`EVERLEARN_CACHE`, or the platform's cache folder. It may not exist yet."""
    return Path(os.environ.get("EVERLEARN_CACHE") or platformdirs.user_cache_dir("everlearn"))
