"""The events that wait for one receiver."""

import threading
from collections import deque
from collections.abc import Iterable

from everlearn.live.events import Event

CAPACITY = 1000


class Outbox:
    """Putting never waits. A receiver that falls far behind gets the present state instead."""

    def __init__(self) -> None:
        self._events: deque[Event] = deque()
        self._changed = threading.Condition()
        self._closed = False

    def __len__(self) -> int:
        return len(self._events)

    def put(self, events: Iterable[Event]) -> None:
        with self._changed:
            self._events.extend(events)
            if len(self._events) > 2 * CAPACITY:
                self._drop_outdated()
            self._changed.notify()

    def take(self, timeout: float | None = None) -> Event | None:
        """None after `timeout`, or once it is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._events or self._closed, timeout)
            return self._events.popleft() if self._events else None

    def put_back(self, event: Event) -> None:
        """The receiver is away. It should not act later on a door that has closed since."""
        with self._changed:
            self._events.appendleft(event)
            self._drop_outdated()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    @property
    def is_finished(self) -> bool:
        return self._closed and not self._events

    def _drop_outdated(self) -> None:
        """Each defect is another part, so the latest of those stay too."""
        subjects, defects = set(), 0
        kept: deque[Event] = deque()
        for event in reversed(self._events):
            defects += event.event == "defect"
            if event.subject not in subjects or (event.event == "defect" and defects <= CAPACITY):
                kept.appendleft(event)
            subjects.add(event.subject)
        self._events = kept
