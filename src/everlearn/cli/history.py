from dataclasses import asdict
from datetime import datetime

from everlearn.cli.model_options import ModelFile, load
from everlearn.cli.options import AsJson, print_json


def history(model: ModelFile, as_json: AsJson = False) -> None:
    """List a model's lessons, oldest first."""
    from everlearn.data.items import some
    from everlearn.reports.terminal import print_table

    lessons = load(model).history()
    if as_json:
        print_json([asdict(lesson) for lesson in lessons])
        return
    rows = [
        (
            str(each.lesson),
            f"{datetime.fromisoformat(each.time).astimezone():%Y-%m-%d %H:%M}",
            some([f"{name} {count:,}" for name, count in each.classes.items()]) or "none new",
            each.note or "",
        )
        for each in lessons
    ]
    print_table(("Lesson", "Time", "Images", "Note"), rows)
