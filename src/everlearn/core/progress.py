"""A progress bar on standard error, shown only on a terminal and from the main thread."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from everlearn.core.text import printable


@contextmanager
def progress_bar(
    title: str, total: int | None = None, done: int = 0, quiet: bool = False
) -> Iterator[Callable[..., None]]:
    """Yields a function that takes `advance`, `completed`, `total` or `description`."""
    is_notebook = "ipykernel" in sys.modules
    is_watched = is_notebook or (sys.stderr is not None and sys.stderr.isatty())
    if quiet or not is_watched or threading.current_thread() != threading.main_thread():
        yield lambda **change: None  # importing rich would take longer than a small answer
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(title), total=total, completed=done)
        yield lambda **change: bar.update(task, **change)
