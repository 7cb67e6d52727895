"""Jobs on a Ray cluster that is already running."""

import logging
import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir
from itertools import islice
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from everlearn.core.errors import EverlearnError, InputError
from everlearn.executors.base import (
    ATTEMPTS,
    LOST,
    SECONDS_TO_STOP,
    Failure,
    Job,
    Result,
    attempt,
    thread_limits,
)

_ADVICE = "Start one with `ray start --head`, and give the address that it prints, or `auto`."


class RayExecutor:
    """Each job reserves `threads` CPUs, and one GPU if `gpu` is set and the cluster has any."""

    def __init__(self, address: str, threads: int = 1, gpu: bool = False) -> None:
        try:
            import ray
        except ImportError:
            raise InputError("--ray needs Ray. Install it: pip install ray") from None
        self._ray, self._address, self._threads, self._gpu = ray, address, threads, gpu
        self._pending: dict[Any, int] = {}
        self._borrowed = ray.is_initialized()  # the caller's own connection is left open

    def __enter__(self) -> Self:
        if not self._borrowed:
            self._connect()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            # Ray interrupts a cancelled job as Ctrl-C would, so that it can save its work.
            for reference in reversed(self._pending):
                self._ray.cancel(reference)
            if pending := list(self._pending):
                self._ray.wait(pending, num_returns=len(pending), timeout=SECONDS_TO_STOP)
        finally:
            if not self._borrowed:
                self._ray.shutdown()

    @property
    def slots(self) -> int:
        """How many jobs the cluster could run at once, if it had nothing else to do."""
        resources = self._ray.cluster_resources()
        by_cpu = resources.get("CPU", 0) // self._threads
        return max(1, int(min(by_cpu, resources["GPU"]) if self._gpus() else by_cpu))

    def map(
        self, function: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[tuple[int, Result | Failure]]:
        self._require_room()
        # A process that has used one GPU cannot move to another, so each such job gets a new one.
        gpus = self._gpus()
        task = self._ray.remote(
            num_cpus=self._threads, num_gpus=gpus, max_retries=ATTEMPTS - 1, max_calls=gpus
        )(_run)
        shared = self._ray.put(function)  # once for all jobs, since it may hold a network
        numbered = enumerate(jobs)
        while True:
            # Twice what can run, so that an autoscaler sees the demand.
            for number, job in islice(numbered, max(0, 2 * self.slots - len(self._pending))):
                self._pending[task.remote(shared, job, self._threads, Path.cwd())] = number
            if not self._pending:
                return
            for done in self._ray.wait(list(self._pending), timeout=10)[0]:
                yield self._pending.pop(done), self._outcome(done)

    def _outcome(self, reference: Any) -> Any:
        errors = self._ray.exceptions
        try:
            return self._ray.get(reference)
        except (errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError):
            return LOST
        except errors.RayError as error:  # such as a node that lacks everlearn
            return Failure(f"Ray: {str(error).strip().splitlines()[-1]}", traceback=str(error))

    def _gpus(self) -> int:
        return int(self._gpu and self._ray.cluster_resources().get("GPU", 0) >= 1)

    def _require_room(self) -> None:
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        most = max((node.get("CPU", 0) for node in nodes), default=0)
        if 0 < most < self._threads:  # a cluster with no CPU yet may be about to grow
            raise InputError(
                f"A job needs {self._threads} CPUs, and the largest Ray node has {most:g}. "
                "Lower run.threads."
            )

    def _connect(self) -> None:
        if self._address != "auto":
            _require_listener(self._address)
        # Under `uv run`, Ray would upload the working folder, images and all. It reads the
        # variable of this name on import, which the caller may have done long ago.
        constants: Any = sys.modules["ray._private.ray_constants"]
        constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
        try:
            self._ray.init(address=self._address, logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionError as error:  # also for a missing or wrong token
            raise InputError(f"Cannot join a Ray cluster at {self._address}: {error}") from None
        except (RuntimeError, ValueError, ImportError, self._ray.exceptions.RayError) as error:
            raise EverlearnError(f"Cannot join Ray at {self._address}: {error}") from None


def _require_listener(address: str) -> None:
    """Ray itself would go on trying a wrong address for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise InputError(f"{address!r} is not a Ray cluster's HOST:PORT. {_ADVICE}")
    try:
        socket.create_connection((host, port), timeout=10).close()
    except (OSError, UnicodeError):
        raise InputError(f"No Ray cluster answers at {address}. {_ADVICE}") from None


def _run(function: Callable[[Any], Any], job: Any, threads: int, folder: Path) -> Any:
    os.environ.update(thread_limits(threads))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    # Relative paths then mean what they meant to the driver.
    with chdir(folder if os.access(folder, os.X_OK) else os.curdir):
        return attempt(function, job)
