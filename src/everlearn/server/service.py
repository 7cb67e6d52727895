"""One served model, and all that the routes share."""

import asyncio
import itertools
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from fastapi import Depends, Request
from starlette.exceptions import HTTPException

from everlearn.classifier.results import Prediction
from everlearn.core.errors import EverlearnError
from everlearn.core.log import warn
from everlearn.server import limits
from everlearn.server.edits import Edit
from everlearn.server.metrics import Metrics
from everlearn.server.queues import Queue
from everlearn.server.review import Review, outcome
from everlearn.server.schemas import Change, Progress
from everlearn.server.sign_in import Sessions
from everlearn.server.uploads import Upload, as_pictures
from everlearn.store.review import ReviewFile

if TYPE_CHECKING:
    from everlearn import Classifier

T = TypeVar("T")

IDLE_SECONDS = 10.0


class Service:
    """`classifier` is a shared `Classifier`, or an `ExportedFile`, which only predicts."""

    def __init__(
        self,
        classifier: Any,
        path: Path,
        *,
        read_only: bool = False,
        keep: int | None = None,
        token: str | None = None,
    ) -> None:
        self.classifier: Classifier = classifier
        self.path, self.token = path, token
        self.exported = isinstance(classifier, ExportedFile)
        self.read_only = read_only or self.exported
        if keep is None:
            keep = limits.KEPT_IMAGES
        self.review = Review(0 if self.read_only else keep)
        self.sessions = Sessions(token, ReviewFile(path), self.read_only) if token else None
        self.metrics = Metrics()
        self.predictions = Queue("predictions", 2, limits.PREDICTIONS)
        self.changes = Queue("changes", 1, limits.CHANGES)
        self.reports = Queue("reports", 2, limits.REPORTS)
        self.queues = (self.predictions, self.changes, self.reports)
        self.revision = secrets.token_hex(4)
        self.progress: Progress | None = None
        self.problem: str | None = None
        self.undoable: dict[int, tuple[Change, Edit]] = {}
        # Not from 1, or a page left open over a restart could undo someone else's change.
        self._numbers = itertools.count(int(1000 * time.time()))
        self._unflushed_since: float | None = None

    def current(self) -> "Classifier":
        """The classifier, with others' changes. A damaged file leaves the last good model."""
        try:
            if self.classifier.refresh():
                self.revision = secrets.token_hex(4)
            self.problem = None
        except (EverlearnError, OSError) as error:
            if self.problem != (problem := f"{error} The last good model is still served."):
                warn(problem)
            self.problem = problem
        return self.classifier

    def full(self) -> "Classifier":
        if self.exported:
            raise HTTPException(409, "An exported model only predicts. Serve its safetensors file.")
        return self.current()

    def predict(self, uploads: list[Upload], keep: bool, **options: Any) -> list[Prediction]:
        with as_pictures(uploads) as pictures:
            found = self.current().predict(pictures, strict=True, **options)
        return [self.answered(*pair, keep) for pair in zip(uploads, found, strict=True)]

    def answered(self, upload: Upload, prediction: Prediction, keep: bool) -> Prediction:
        prediction = replace(prediction, path=upload.name)
        self.metrics.predictions.labels(outcome(prediction)).inc()
        if keep:
            self.review.offer(upload, prediction)
        return prediction

    def writing(self, work: Callable[["Classifier"], T]) -> Callable[[], T]:
        """`work` as a job for the queue of changes."""

        def job() -> T:
            try:
                return work(self.current())
            finally:
                self.progress = None
                self.revision = secrets.token_hex(4)
                self._unflushed_since = time.monotonic()

        return job

    async def edit(self, work: Callable[["Classifier"], Edit]) -> Change:
        return await self.changes.submit(self.writing(lambda model: self.remember(work(model))))

    def remember(self, edit: Edit) -> Change:
        change = Change(
            change=next(self._numbers), time=datetime.now(UTC), description=edit.description
        )
        # A new dictionary each time, so that other threads may read the old one.
        latest = [*self.undoable.items(), (change.change, (change, edit))]
        self.undoable = dict(latest[-limits.UNDOABLE_CHANGES :])
        return change

    def undo(self, number: int) -> Change:
        if number not in self.undoable:
            raise HTTPException(404, f"Change {number} is undone already, or too old to undo.")
        change, edit = self.undoable[number]
        edit.undo()
        self.undoable = {key: each for key, each in self.undoable.items() if key != number}
        return change

    async def flush_when_idle(self) -> None:
        """Small lessons are safe in side files. Fold them in, so that the file alone is whole."""
        while True:
            await asyncio.sleep(1)
            since = self._unflushed_since
            if since and not self.changes.taken and time.monotonic() - since > IDLE_SECONDS:
                await self.changes.run(self._flush)

    def close(self) -> None:
        for queue in self.queues:
            queue.close()
        if not self.read_only:
            self._flush()

    def _flush(self) -> None:
        self._unflushed_since = None
        try:
            classifier = self.current()
            before = classifier.info()
            classifier.flush()
            if classifier.info() != before:  # it waited for another writer, and took in its change
                self.revision = secrets.token_hex(4)
        except (EverlearnError, OSError) as error:
            warn(f"Could not rewrite {self.path}. The latest lessons stay beside it. {error}")


class ExportedFile:
    """An ONNX model that is loaded again when its file is replaced."""

    def __init__(self, path: Path) -> None:
        from everlearn import ExportedClassifier

        self._path, self._lock = path, threading.Lock()
        self._model = ExportedClassifier(path)
        self._version = self._stat()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def refresh(self) -> bool:
        if (version := self._stat()) == self._version or not self._lock.acquire(blocking=False):
            return False
        try:
            self._model, self._version = type(self._model)(self._path), version
        finally:
            self._lock.release()
        return True

    def _stat(self) -> tuple[int, ...]:
        found = self._path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns


async def _served(request: Request) -> Service:
    return request.app.state.service


async def _writable(request: Request) -> Service:
    if request.app.state.service.read_only:
        raise HTTPException(403, "This server is read-only.")
    return request.app.state.service


Served = Annotated[Service, Depends(_served)]
Writable = Annotated[Service, Depends(_writable)]
