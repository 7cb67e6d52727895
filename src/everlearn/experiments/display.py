"""What a run shows on standard error while it works."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from everlearn.core.text import printable


class Display:
    """A bar with the time left, and notes. When quiet, it shows only warnings."""

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=120,
            disable=quiet or not (self.console.is_terminal or self.console.is_jupyter),
        )

    def __enter__(self) -> Self:
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def show(self, label: str, done: int, total: int) -> None:
        if not self.bar.task_ids:
            self.bar.add_task(label, total=total, completed=done)
        self.bar.update(self.bar.task_ids[0], description=label, completed=done)

    def note(self, text: str) -> None:
        if not self.quiet:
            self.console.print(printable(text), soft_wrap=True)

    def warn(self, text: str) -> None:
        self.console.print(f"Warning: {printable(text)}", soft_wrap=True)
