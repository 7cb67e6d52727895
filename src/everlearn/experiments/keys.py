"""Settings as dotted keys. Reports need these without the seconds that torch takes to load."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

# These say where and how a run executes, not what it computes, so they may change on a resume.
EXECUTION_KEYS = (
    "run.device",
    "run.engine",
    "run.threads",
    "run.checkpoint_seconds",
    "run.tensorboard",
)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = str(value) if isinstance(value, Path) else value
    return flat
