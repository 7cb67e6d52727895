"""One served model, and all that the routes share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from fastapi import Depends, Request

from everlearn import Classifier
from everlearn.classifier.reading import Box
from everlearn.classifier.results import Change, Prediction
from everlearn.core.errors import EverlearnError
from everlearn.core.log import warn
from everlearn.live.exported import ExportedFile
from everlearn.live.model import Model
from everlearn.live.outputs.metrics import CameraMetrics
from everlearn.live.review import CAPACITY, Review, outcome
from everlearn.live.watching import Watch
from everlearn.server import limits
from everlearn.server.errors import Refusal
from everlearn.server.inbox import Inbox
from everlearn.server.listing import Listing
from everlearn.server.marks import Marks
from everlearn.server.metrics import Metrics
from everlearn.server.queues import Queue
from everlearn.server.schemas import Changed, Progress
from everlearn.server.sign_in import Sessions
from everlearn.server.uploads import Upload, as_pictures

T = TypeVar("T")


@dataclass(frozen=True)
class Facts:
    """What is asked for often, and changes only with the model."""

    revision: str
    info: dict[str, Any]
    changes: list[Change]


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
        inbox: Path | None = None,
        watch: Watch | None = None,
    ) -> None:
        self.classifier: Classifier = classifier
        self.path, self.token = path, token
        self.exported = isinstance(classifier, ExportedFile)
        self.read_only = read_only or self.exported
        self.stopping = threading.Event()
        self.progress: Progress | None = None
        self._facts: Facts | None = None

        if keep is None:
            keep = 0 if self.read_only else CAPACITY
        self.review = Review(None if self.exported else classifier, path, keep)
        if keep or not self.read_only:
            try:
                self.review.expire()
            except EverlearnError as error:
                warn(f"Old images could not be dropped from Review. {error}")
        self.inbox = Inbox(inbox, classifier, self.review, self.stopping) if inbox else None
        self.listing = Listing(classifier, self.review, self.inbox, self.read_only)
        self.marks = Marks(self.review.file)
        self.sessions = Sessions(token, self.review.file, self.read_only) if token else None

        self.watch = watch or Watch([])
        self.model = Model(classifier, self.review)
        self.watch.use(self.model, path)

        self.metrics = Metrics()
        self.metrics.registry.register(CameraMetrics(list(self.watch.cameras.values())))
        self.predictions = Queue("predictions", 2, limits.PREDICTIONS)
        self.changes = Queue("changes", 1, limits.CHANGES)
        self.reports = Queue("reports", 2, limits.REPORTS)
        self.pictures = Queue("pictures", 1, limits.PICTURES)  # one may take hundreds of MB
        self.queues = (self.predictions, self.changes, self.reports, self.pictures)

    def current(self) -> Classifier:
        """The classifier, with others' changes."""
        self.model.follow_file()
        return self.classifier

    def full(self) -> Classifier:
        if self.exported:
            message = "An exported model only predicts. Serve the model that it came from."
            raise Refusal(409, "exported", message)
        return self.current()

    def facts(self) -> Facts:
        classifier = self.current()
        revision, facts = classifier.revision, self._facts
        if facts is None or (facts.revision != revision and not self.model.failure):
            changes = [] if self.exported or self.model.failure else classifier.changes()
            facts = self._facts = Facts(revision, classifier.info(), changes)
        return facts

    def predict(
        self, uploads: list[Upload], keep: bool, crop: Box | None = None, **options: Any
    ) -> list[Prediction]:
        with as_pictures(uploads) as pictures:
            found = self.current().predict_and_embed(pictures, crop=crop, **options)
        return [
            self.answered(upload, prediction, embedding, crop, keep)
            for upload, (prediction, embedding) in zip(uploads, found, strict=True)
        ]

    def answered(
        self,
        upload: Upload,
        prediction: Prediction,
        embedding: np.ndarray | None,
        crop: Box | None,
        keep: bool,
    ) -> Prediction:
        prediction = replace(prediction, path=upload.name)
        self.metrics.predictions.labels(outcome(prediction)).inc()
        if keep:
            content, name = upload.content, upload.name
            self.review.offer(
                content, prediction, embedding, name=name, source="request", crop=crop
            )
        return prediction

    async def change(self, work: Callable[[Classifier], object]) -> Changed:
        return await self.changes.submit(lambda: self.changing(work)[1])

    def changing(self, work: Callable[[Classifier], T]) -> tuple[T, Changed]:
        """Only for the queue of changes, whose one thread owns `last_change`."""
        classifier = self.current()
        earlier = classifier.last_change
        result = work(classifier)
        change = None if classifier.last_change is earlier else classifier.last_change
        if change is not None:
            self.marks.follow(change, classifier.classes)
        return result, Changed.of(change)

    def report(self, done: int, total: int) -> None:
        """A lesson's progress."""
        if self.stopping.is_set():
            raise EverlearnError("The server is stopping, so nothing was learned.")
        self.progress = Progress(done=done, total=total)

    def close(self) -> None:
        self.stopping.set()
        self.watch.close()
        self.changes.finish(limits.STOPPING_SECONDS)
        for queue in self.queues:
            queue.close()


async def _served(request: Request) -> Service:
    return request.app.state.service


async def _writable(request: Request) -> Service:
    if request.app.state.service.read_only:
        raise Refusal(403, "read_only", "This server is read-only.")
    return request.app.state.service


Served = Annotated[Service, Depends(_served)]
Writable = Annotated[Service, Depends(_writable)]
