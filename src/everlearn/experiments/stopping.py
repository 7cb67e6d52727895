"""Ctrl-C and SIGTERM, held back until the work can be saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class StopRequest:
    """Inside the block, a signal only sets `signal`; the same one again acts at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number in self._previous:
            self._restore(number)

    def stop(self) -> None:
        if self.signal == signal.SIGTERM:
            raise SystemExit(128 + signal.SIGTERM)
        raise KeyboardInterrupt

    def _note(self, number: int, _: FrameType | None) -> None:
        # The other signal may be waiting for its handler too, so only this one's is put back.
        self.signal = self.signal or number
        self._restore(number)

    def _restore(self, number: int) -> None:
        signal.signal(number, self._previous[number] or signal.SIG_DFL)
