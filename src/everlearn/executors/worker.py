"""A local worker process: pickled jobs come in on standard input, and outcomes go back out."""

import _thread
import gc
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, BinaryIO

from everlearn.executors.base import SECONDS_TO_STOP, attempt


def main() -> None:
    inbox, outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, loading NumPy hangs while a thread is reading the process's standard input.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a job prints must not reach the driver as an outcome
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    jobs: SimpleQueue[bytes | None] = SimpleQueue()
    dismissed = threading.Event()
    threading.Thread(target=_listen, args=(inbox, jobs, dismissed), daemon=True).start()
    with suppress(KeyboardInterrupt, SystemExit, OSError):
        while (job := jobs.get()) is not None:
            pickle.dump(attempt(_run, job, dismissed), outbox)
            outbox.flush()
    sys.stdout.flush()
    os._exit(0)  # nothing is left to save, and unloading PyTorch takes a second


def _run(pickled: bytes, dismissed: threading.Event) -> Any:
    function, job = pickle.loads(pickled)  # the first job's imports take seconds
    if dismissed.is_set():
        raise SystemExit
    gc.collect()
    gc.freeze()  # what is left is PyTorch's modules, which take 0.1 s to search each time
    return function(job)


def _listen(inbox: BinaryIO, jobs: SimpleQueue[bytes | None], dismissed: threading.Event) -> None:
    """The pipe closes when the driver is done, stopped or killed, so no worker outlives it long."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            jobs.put(pickle.load(inbox))
    dismissed.set()
    jobs.put(None)
    deadline = time.monotonic() + SECONDS_TO_STOP
    while time.monotonic() < deadline:
        # Unlike a real signal, this reaches only a job that handles it, and cannot cut off a save.
        _thread.interrupt_main(signal.SIGTERM)
        time.sleep(0.1)
    os._exit(1)


if __name__ == "__main__":
    main()
