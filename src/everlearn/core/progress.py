"""A progress bar on standard error, shown only on a terminal and from the main thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from everlearn.core.text import printable


@contextmanager
def progress_bar(
    title: str, total: int | None = None, done: int = 0, quiet: bool = False
) -> Iterator[Callable[..., None]]:
    """Yields a function that takes `advance`, `completed`, `total` or `description`."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    watched = (console.is_terminal or console.is_jupyter) and not quiet
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not watched or threading.current_thread() != threading.main_thread(),
    ) as bar:
        task = bar.add_task(printable(title), total=total, completed=done)
        yield lambda **change: bar.update(task, **change)
