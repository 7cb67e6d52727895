from dataclasses import asdict
from datetime import datetime
from typing import Annotated

from typer import Option

from everlearn.cli.model_options import ModelFile, load
from everlearn.cli.options import AsJson, print_json


def history(
    model: ModelFile,
    changes: Annotated[bool, Option("--changes", help="List every change instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List a model's lessons, oldest first."""
    from everlearn.reports.terminal import print_table

    classifier = load(model)
    if as_json:
        entries = classifier.changes() if changes else classifier.history()
        print_json([asdict(entry) for entry in entries])
    elif changes:
        rows = [
            (local_time(e.time), e.description, "undone" if e.undone else "", e.note or "")
            for e in classifier.changes()
        ]
        print_table(("Time", "Change", "State", "Note"), rows)
    else:
        rows = [
            (str(e.lesson), local_time(e.time), by_class(e.classes) or "none new", e.note or "")
            for e in classifier.history()
        ]
        print_table(("Lesson", "Time", "Images", "Note"), rows)


def local_time(time: str) -> str:
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M}"


def by_class(classes: dict[str, int]) -> str:
    from everlearn.data.items import some

    return some([f"{name} {count:,}" for name, count in classes.items()])
