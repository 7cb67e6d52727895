"""A pile of unlabelled images: its best ones go to Review in rounds, and the rest can be sorted."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from everlearn import Classifier
from everlearn.classifier.errors import NoClasses, NothingRead
from everlearn.classifier.inbox import file_into
from everlearn.classifier.reading import DIGEST_BYTES, unlabelled
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.text import printable
from everlearn.data.folder_names import folder_name
from everlearn.data.frames.clips import FRAME_NAME
from everlearn.data.images import BadImage
from everlearn.data.items import Item, file_item
from everlearn.data.readers.files import DiskFile, list_folder, stamp
from everlearn.live.review import Review, digests
from everlearn.server.errors import Refusal
from everlearn.server.schemas import Progress
from everlearn.store.features import image_id
from everlearn.store.review import Entry

ROUND = 24
_HELD = 40 * ROUND  # labelled ones, for an undo, and dismissed ones, so as not to offer them again
_LOOK_SECONDS = 2.0
_NAMED = 20

State = Literal["reading", "ready", "sorting"]


class Sorted(BaseModel):
    folder: str
    classes: dict[str, int]
    unknown: int
    left_out: int = Field(description="Files that were not copied, such as damaged ones.")
    left_out_names: list[str] = Field(description=f"The first {_NAMED} of those.")


class InboxStatus(BaseModel):
    name: str
    state: State
    progress: Progress | None
    problem: str | None
    sorted: Sorted | None
    used_up: bool = Field(description="Whether the last round found nothing more to offer.")


class Inbox:
    """One job runs at a time, on a thread of its own."""

    def __init__(
        self, folder: Path, classifier: Classifier, review: Review, stopping: threading.Event
    ) -> None:
        self._folder, self._classifier = folder.resolve(), classifier
        self._review, self._stopping = review, stopping
        self._busy = threading.Lock()
        self._state: State = "ready"
        self._progress: Progress | None = None
        self._problem: str | None = None
        self._sorted: Sorted | None = None
        self._is_used_up = False
        self._files_seen: int | None = None
        self._next_look = 0.0

    def holds(self, entry: Entry) -> bool:
        return entry.source == "inbox" and Path(entry.name).is_relative_to(self._folder)

    def name_of(self, entry: Entry) -> str:
        return Path(entry.name).relative_to(self._folder).as_posix()

    def status(self) -> InboxStatus:
        return InboxStatus(
            name=printable(self._folder.name),
            state=self._state,
            progress=self._progress,
            problem=self._problem,
            sorted=self._sorted,
            used_up=self._is_used_up and self._state != "reading" and self._problem is None,
        )

    def refill(self) -> None:
        """Start the next round if this one is done."""
        if self._state != "ready":  # or a round that ends just now would seem to be done
            return
        with suppress(Refusal, EverlearnError):
            is_done = not any(map(self.holds, self._review.waiting()))
            if is_done and (not self._is_used_up or self._has_news()):
                self.choose()

    def _has_news(self) -> bool:
        start = time.monotonic()
        if start < self._next_look:
            return False
        self._next_look = start + _LOOK_SECONDS
        has_news = self._fingerprint() != self._files_seen
        self._next_look += 10 * (time.monotonic() - start)  # a large folder takes long to list
        return has_news

    def _fingerprint(self) -> int:
        keys = list_folder(self._folder).files
        return hash(tuple((key, stamp(self._folder / key)) for key in keys))

    def choose(self) -> None:
        self._start("reading", self._choose)

    def sort(self) -> None:
        if not self._classifier.classes:
            raise NoClasses("Teach the model before sorting by its answers.")
        self._start("sorting", self._sort)

    def _start(self, state: State, job: Callable[[], None]) -> None:
        def run() -> None:
            try:
                job()
            except (EverlearnError, OSError, MemoryError) as error:
                self._problem = printable(str(error)) or "The server ran out of memory."
            finally:
                self._state, self._progress = "ready", None
                self._busy.release()

        if not self._busy.acquire(blocking=False):
            raise Refusal(409, "busy", f"The inbox is busy {self._state}.")
        self._state, self._problem = state, None
        threading.Thread(target=run, name="inbox").start()

    def _report(self, done: int, total: int) -> None:
        if self._stopping.is_set():
            raise EverlearnError("The server is stopping.")
        self._progress = Progress(done=done, total=total)

    def _choose(self) -> None:
        self._is_used_up = True  # or a failure would be tried again without end
        self._files_seen = self._fingerprint()
        earlier = [entry for entry in self._review.entries() if self.holds(entry)]
        paths = self._without_dismissed(self._files())
        chosen = (
            self._classifier.suggest(paths, count=ROUND, progress=self._report) if paths else []
        )
        entries: list[Entry] = []
        for suggestion in chosen:
            self._report(len(entries), len(chosen))
            with suppress(InputError, OSError):  # it has changed since
                entries.append(self._entry(suggestion.path))

        dismissed = self._dismissed()  # with those of the last moments
        waiting = [entry for entry in self._review.waiting() if self.holds(entry)]
        settled = [entry for entry in earlier if entry not in waiting]
        self._review.file.drop([entry.digest for entry in waiting + settled[:-_HELD]])
        for entry in entries:
            if entry.digest not in dismissed:
                self._review.file.add(entry, None)
        self._is_used_up = not any(map(self.holds, self._review.waiting()))

    def _dismissed(self) -> set[bytes]:
        return {entry.digest for entry in self._review.entries() if entry.dismissed}

    def _without_dismissed(self, paths: list[str]) -> list[str]:
        """By content, since a photo may lie there under several names."""
        if not (dismissed := self._dismissed()):
            return paths
        others = []
        for done, path in enumerate(paths):
            self._report(done, len(paths))
            with suppress(BadImage):
                if file_item(DiskFile.at(path)).digest()[:DIGEST_BYTES] not in dismissed:
                    others.append(path)
        return others

    def _files(self) -> list[str]:
        """Review shows files of their own, and no frames of a video or members of an archive."""
        return [item.name for item in unlabelled(self._folder) if Path(item.name).is_file()]

    def _entry(self, path: str) -> Entry:
        content, encoding = Path(path).read_bytes(), self._classifier.encoding_id
        embedding = self._classifier.embed([content]).astype(np.float16).tobytes()
        return Entry(
            *digests(content, None), time.time(), "inbox", path, None, 0, 0, encoding, embedding
        )

    def _sort(self) -> None:
        """Into a new folder, where no earlier sorting's answers lie."""
        names = (f"sorted-{n}" if n > 1 else "sorted" for n in itertools.count(1))
        folders = (self._folder.with_name(f"{self._folder.name}-{name}") for name in names)
        target = next(folder for folder in folders if not folder.exists())
        self._sorted = None
        files, items = list_folder(self._folder).files, unlabelled(self._folder)
        counts: Counter[str | None] = Counter()
        copied = set()
        for name, label in self._copy(items, target):
            frame = FRAME_NAME.fullmatch(name)
            copied.add(Path(frame[1] if frame else name))
            counts[label] += 1
            self._report(counts.total(), len(items))
        left_out = sorted(printable(key) for key in files if self._folder / key not in copied)
        classes = {label: count for label, count in counts.items() if label is not None}
        self._sorted = Sorted(
            folder=printable(str(target)),
            classes=classes,
            unknown=counts[None],
            left_out=len(left_out),
            left_out_names=left_out[:_NAMED],
        )

    def _copy(self, items: list[Item], target: Path) -> Iterator[tuple[str, str | None]]:
        """A taught image goes by its label, whatever the model would answer."""
        info, taught = self._classifier.info(), {}
        if info["editable"]:
            taught = {image_id(bytes.fromhex(s.id)): s.label for s in self._classifier.samples()}
        labelled = target / "good" if info["inspect"] else target
        others = []
        for item in items:
            label = None
            with suppress(BadImage):
                label = taught.get(image_id(item.digest()))
            if label is None:
                others.append(item)
            else:
                white = info["settings"].get("data.white_level")
                file_into(labelled / folder_name(label), item, white=white)
                yield item.name, label
        try:
            for answer in self._classifier.iter_predict(others, sort_into=target) if others else []:
                yield answer.path, answer.label
        except NothingRead:
            if len(others) == len(items):
                raise
