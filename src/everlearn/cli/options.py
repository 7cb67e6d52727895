"""Options that several commands share."""

import json
import tomllib
from contextlib import suppress
from typing import Annotated, Any

import typer

from everlearn.core.errors import InputError

Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as model.width=20."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A running Ray cluster: HOST:PORT or auto.")
]
Data = Annotated[str | None, typer.Option(metavar="SOURCE", help="A data set's name, or a path.")]


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    """`KEY=VALUE` pairs. A value is read as in TOML, or else taken as text."""
    settings = {}
    for assignment in assignments or []:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise InputError(f"--set needs KEY=VALUE, such as model.width=20, not {assignment!r}.")
        settings[key] = _value(text)
    return settings


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def _value(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        value = tomllib.loads(f"value = {text}")["value"]
        if isinstance(value, int | float | str | list):  # a folder named like a date stays text
            return value
    if text.startswith("[") and text.endswith("]"):  # the shell took the quotes off its items
        return [item.strip() for item in text[1:-1].split(",")]
    return "none" if text in ("None", "null") else text
