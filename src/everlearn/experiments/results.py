"""The JSON files that reports read: `results.json` and `sweep.json`."""

import json
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.files import write_text
from everlearn.core.versions import require_version
from everlearn.experiments.migrations import upgrade_results

RESULTS_VERSION = 1
SWEEP_VERSION = 1
_REQUIRED = ("spec", "environment", "tasks", "accuracy_matrix", "metrics", "cost")

Results = dict[str, Any]


def write_results(path: Path, results: Results) -> None:
    """One line for each top-level entry's items, so that a matrix reads as a matrix."""

    def line(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)

    def block(value: Any) -> str:
        if isinstance(value, dict) and value:
            items = (f"{line(key)}: {line(item)}" for key, item in value.items())
            return "{\n    " + ",\n    ".join(items) + "\n  }"
        if isinstance(value, list) and value:
            return "[\n    " + ",\n    ".join(map(line, value)) + "\n  ]"
        return line(value)

    entries = (f"  {line(key)}: {block(value)}" for key, value in results.items())
    write_text(path, "{\n" + ",\n".join(entries) + "\n}\n")


def read_results(path: Path) -> Results:
    results = read_versioned(path, RESULTS_VERSION)
    if not all(key in results for key in _REQUIRED) or not isinstance(results["spec"], dict):
        raise InputError(f"{path} is not an everlearn results file.")
    return upgrade_results(results, path)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object with a `format_version` that this release can read."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    if not isinstance(document, dict) or "format_version" not in document:
        raise InputError(f"{path} is damaged, or is not an everlearn file.")
    require_version(path, document["format_version"], newest)
    return document
