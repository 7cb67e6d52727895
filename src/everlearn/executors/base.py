"""What every executor promises."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from everlearn.core.errors import EverlearnError

Job = TypeVar("Job")
Result = TypeVar("Result")

ATTEMPTS = 3
"""How often a job is started, if its worker dies each time. A job that raises is not repeated."""
SECONDS_TO_STOP = 60
"""How long an interrupted job has to save its work."""


@dataclass(frozen=True)
class Failure:
    message: str
    traceback: str = ""
    """Only of an error that nobody foresaw."""


LOST = Failure(f"Its worker died {ATTEMPTS} times. It may have run out of memory.")


class Executor(Protocol):
    def map(
        self, function: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[tuple[int, Result | Failure]]:
        """Each job's number and outcome, in the order that they finish.

        A job is taken from `jobs` only when there is room for it.
        """


class InlineExecutor:
    """One job after another, in this process."""

    def map(
        self, function: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[tuple[int, Result | Failure]]:
        for number, job in enumerate(jobs):
            yield number, attempt(function, job)


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, or a `Failure` in place of what it raised."""
    try:
        return function(*arguments)
    except EverlearnError as error:
        return Failure(str(error))
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}", traceback=traceback.format_exc())


def thread_limits(threads: int) -> dict[str, str]:
    """The environment that holds PyTorch, NumPy and SciPy to this many threads."""
    return {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
