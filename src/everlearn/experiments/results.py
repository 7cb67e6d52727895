"""The file `results.json`."""

import json
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.files import write_text

RESULTS_VERSION = 1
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
    try:
        results = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    version = results.get("format_version") if isinstance(results, dict) else None
    if isinstance(version, int) and version > RESULTS_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade everlearn to read it.")
    if not isinstance(version, int) or not all(key in results for key in _REQUIRED):
        raise InputError(f"{path} is not an everlearn results file.")
    return results
