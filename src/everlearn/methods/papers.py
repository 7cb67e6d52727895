"""Where the built-in methods depart from their papers. It needs no torch, so reports can ask."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from everlearn.core.settings import flatten


@dataclass(frozen=True)
class Reference:
    source: str | None
    settings: dict[str, Any]
    """The authors' values, by dotted key."""
    departures: list[str]
    """Differences that no setting undoes."""


@cache
def references() -> dict[str, Reference]:
    found: dict[str, Reference] = {}
    text = Path(__file__).with_name("papers.toml").read_text(encoding="utf-8")
    for name, entry in tomllib.loads(text).items():
        shared = found[entry["shares"]] if "shares" in entry else Reference(None, {}, [])
        found[name] = Reference(
            entry.get("source"),
            shared.settings | flatten(entry.get("settings", {})),
            shared.departures + entry.get("departures", []),
        )
    return found


def method_departures(settings: Mapping[str, Any]) -> list[str]:
    """How a run with these dotted settings differs from its method's paper and authors' code."""
    reference = references().get(settings.get("method.name", ""))
    if reference is None:
        return []
    changed = [
        f"{key}={_typed(settings[key])} (authors: {_typed(theirs)})"
        for key, theirs in reference.settings.items()
        if key in settings and _typed(settings[key]) != _typed(theirs)
    ]
    return changed + reference.departures


def _typed(value: Any) -> str:
    """A value as `--set` takes it."""
    return f"{value:g}" if isinstance(value, float) else str(value).lower()
