"""Jobs in worker processes on this machine.

The standard library's pools and loky's do not serve: one dead worker breaks a pool whole, and the
workers outlive a killed driver.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, Self

import cloudpickle

from everlearn.executors.base import ATTEMPTS, LOST, Failure, Job, Result


class LocalExecutor:
    """One worker for each set of environment variables. A worker does many jobs, one at a time."""

    def __init__(self, environments: Sequence[Mapping[str, str]]) -> None:
        self._workers = [_Worker(environment) for environment in environments]
        self._threads = ThreadPoolExecutor(len(self._workers))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.dismiss()
        self._threads.shutdown()
        for worker in self._workers:
            worker.reap()

    def map(
        self, function: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[tuple[int, Result | Failure]]:
        numbered = enumerate(jobs)
        idle = self._workers[::-1]  # a stack, so that a started worker is reused
        running: dict[Future[Any], tuple[int, _Worker]] = {}
        while True:
            while idle and (pair := next(numbered, None)):
                worker, job = idle.pop(), cloudpickle.dumps((function, pair[1]))
                running[self._threads.submit(worker.do_with_retries, job)] = pair[0], worker
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, worker = running.pop(future)
                idle.append(worker)
                yield number, future.result()


class _Worker:
    """A process that starts with its first job, and starts again if it has died."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        path = os.pathsep.join(entry or os.curdir for entry in sys.path)
        self._environment = {**os.environ, "PYTHONPATH": path, **environment}
        self._process: Any = None
        self._dismissed = False
        self._lock = threading.Lock()

    def do_with_retries(self, job: bytes) -> Any:
        for _ in range(ATTEMPTS):
            try:
                return self.do(job)
            except (EOFError, OSError, pickle.UnpicklingError):  # a dead pipe, on any system
                self.reap()
        return LOST

    def do(self, job: bytes) -> Any:
        with self._lock:
            if self._dismissed:
                raise EOFError
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-m", "everlearn.executors.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
            )
            pickle.dump(job, self._process.stdin)
            self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def dismiss(self) -> None:
        """Closing its input asks the process to save its job's work and exit."""
        with self._lock, suppress(OSError):
            self._dismissed = True
            if self._process:
                self._process.stdin.close()

    def reap(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            with suppress(OSError), process:  # closes the pipes
                pass
            process.wait()
