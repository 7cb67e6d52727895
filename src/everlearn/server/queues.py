"""Bounded queues for slow work. Each has its own threads, so none waits for another."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

from starlette.exceptions import HTTPException

T = TypeVar("T")


class Queue:
    """Used from the event loop only, so the count needs no lock."""

    def __init__(self, name: str, threads: int, places: int) -> None:
        self.name, self.places, self.taken = name, places, 0
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix=name)

    @contextmanager
    def place(self) -> Iterator[None]:
        """Take it before loading a body, so that the queue also bounds the bytes in memory."""
        if self.taken >= self.places:
            message = f"{self.places} {self.name} are under way already. Try again in a moment."
            raise HTTPException(429, message, {"Retry-After": "1"})
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(work))

    async def submit(self, work: Callable[[], T]) -> T:
        with self.place():
            return await self.run(work)

    def finish(self, seconds: float) -> None:
        """For a queue with one thread: wait this long at most for its work."""
        wait([self._threads.submit(lambda: None)], seconds)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
