"""An image classifier that people teach, a few classes at a time."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Self

from everlearn.classifier import cropping, editing, files, forgetting, merging, undoing
from everlearn.classifier.closed_form import editable
from everlearn.classifier.editing import Choice
from everlearn.classifier.inspection import changing, sources
from everlearn.classifier.model import Effort
from everlearn.classifier.queries import Queries, labelled_items
from everlearn.classifier.reading import Progress, Reader, as_box, labelled
from everlearn.classifier.results import Change, Learned, RejectRate, Tuning
from everlearn.classifier.session import Session, Transaction, new_store
from everlearn.classifier.spec import combined
from everlearn.classifier.teaching import teach
from everlearn.classifier.upkeep import tuning
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.log import warn
from everlearn.data.frames import drop_similar
from everlearn.data.readers.columns import Columns
from everlearn.data.readers.in_memory import label_text
from everlearn.store.database import PrivateStore, in_memory
from everlearn.store.embedding_cache import EmbeddingCache

if TYPE_CHECKING:
    from everlearn.live.events import Event

PathLike = str | os.PathLike[str]
DottedSettings = Mapping[str, Any] | None
Label = str | int
Labels = Label | Iterable[Label] | None


class Classifier(Queries):
    """`settings` has dotted keys, as after `--set`. Warnings go to the logger "everlearn".

    Threads may share one. Changes take turns, and each is all or nothing. A prediction uses the
    model as it was when the call began, and never waits.
    """

    def __init__(
        self,
        method: str | None = None,
        encoder: str | None = None,
        *,
        settings: DottedSettings = None,
        device: str = "auto",
        fast: bool = False,
        inspect: bool = False,
    ) -> None:
        if isinstance(method, os.PathLike) or str(method).endswith((".everlearn", ".safetensors")):
            raise InputError(f"To open a model file, use Classifier.load({str(method)!r}).")
        store = new_store(combined(method, encoder, settings, fast, inspect), device)
        self._session = Session(store, device)

    # Files

    @classmethod
    def load(cls, path: PathLike, *, settings: DottedSettings = None, device: str = "auto") -> Self:
        """A copy in memory. `settings` may say where the encoder's weights are now."""
        return cls._of(files.load(user_path(path), settings or {}, device))

    @classmethod
    @contextmanager
    def editing(
        cls,
        path: PathLike,
        method: str | None = None,
        encoder: str | None = None,
        *,
        settings: DottedSettings = None,
        device: str = "auto",
        create: bool = True,
        fast: bool = False,
        inspect: bool = False,
    ) -> Iterator[Self]:
        """Open or create a model. Its changes count if the block succeeds. Other writers wait."""
        given = combined(method, encoder, settings, fast, inspect)
        with files.holding(user_path(path), given, device, create) as session:
            yield cls._of(session)

    @classmethod
    def shared(
        cls,
        path: PathLike,
        *,
        settings: DottedSettings = None,
        defaults: DottedSettings = None,
        device: str = "auto",
        create: bool | Literal["on change"] = True,
        fast: bool = False,
        inspect: bool = False,
    ) -> Self:
        """A classifier that works on its file, beside other programs.

        Each change takes in what they wrote, and is in the file when it returns.
        `defaults` are settings that apply only if the model is created. With `create` as
        "on change", a missing file is not written until there is something in it.
        """
        given = combined(None, None, settings, fast, inspect)
        new = {**(defaults or {}), **given} if create else None
        return cls._of(files.follow(user_path(path), given, device, new, create is True))

    def refresh(self) -> bool:
        """Take in what others have written to a shared file. It does not wait for a writer."""
        return self._session.refresh()

    def save(self, path: PathLike) -> None:
        """It refuses to overwrite what another program wrote since this was loaded from `path`."""
        files.save(self._session, user_path(path))

    def watch(
        self,
        source: PathLike | int,
        *,
        regions: Mapping[str, Any] | None = None,
        fps: float | None = None,
        hold: float | None = None,
        mqtt: str | None = None,
        webhook: str | None = None,
    ) -> "Generator[Event, None, None]":
        """Follow a camera, a video or a folder, and give its events until the generator is closed.

        `regions` has a box for each name. A shared classifier follows its file, and fills Review.
        """
        from everlearn.live.model import Model
        from everlearn.live.review import Review
        from everlearn.live.watching import Watch

        watch = Watch([source], regions=regions, fps=fps, hold=hold, mqtt=mqtt, webhook=webhook)
        path = self._session.path
        watch.use(Model(self, Review(self, path) if path else None), path)
        return watch.events()

    def export(self, path: PathLike, *, resize: bool = True) -> None:
        """Write an ONNX model if the name ends in .onnx, or else a copy to share.

        Without `resize` an ONNX model takes only images of its input size, as TensorRT needs.
        """
        model, target = self._session.model, user_path(path)
        model.require_classes()
        if target.suffix.lower() == ".onnx":
            from everlearn.classifier.export.writer import write_onnx

            write_onnx(target, model.graph(), model.predictor, self.info(), resize)
        elif target.suffix.lower() == ".everlearn" and resize:
            files.share(self._session, target)
        else:
            ending = ".onnx, or in .everlearn for a copy to share" if resize else ".onnx"
            raise InputError(f"An export's name must end in {ending}, unlike {path}.")

    # Changes

    @property
    def last_change(self) -> Change | None:
        """What the last call through this object changed, undid or redid, if anything."""
        return self._session.last_change

    def learn(
        self,
        source: Any,
        labels: Any = None,
        *,
        strict: bool = False,
        ray: str | None = None,
        note: str | None = None,
        fps: float | None = None,
        columns: Columns | None = None,
        crop: Any = None,
        progress: Progress | None = None,
    ) -> Learned:
        """One lesson: a source, a list of paths to sources, or images with `labels`.

        `columns` names a list's columns, as in `{"label": "breed"}`. `crop` teaches a region of
        each image in place of the model's own crop.
        """
        items, session = [], self._session
        read = sources.lessons if session.model.spec.classifier.inspect else labelled
        for opened in read(source, labels, fps=fps, columns=columns):
            items += drop_similar(opened.train)
            if opened.test:
                warn(f"{len(opened.test):,} images of the test split are left for evaluate.")
        cache = EmbeddingCache.of_lessons(session.path) if session.path else None
        effort = Effort(Reader(strict, progress), cache, ray)
        learned = teach(session, items, effort, None if note is None else str(note), crop)
        if cache:
            cache.discard()
        return learned

    def undo(self, lesson: int | None = None, *, change: str | None = None) -> Change:
        """Take back the last change, or become the model that was never given `lesson`.

        With the id of a `change`, it refuses unless that is the last.
        """
        with self._session.changing() as transaction:
            if lesson is None:
                undoing.undo(transaction, change)
            else:
                undoing.take_back(transaction, lesson)
        return _made(transaction)

    def redo(self, *, change: str | None = None) -> Change:
        """Make the change that was last undone again."""
        with self._session.changing() as transaction:
            undoing.redo(transaction, change)
        return _made(transaction)

    def remove(
        self, classes: Labels = None, images: Any = None, *, label: Label | None = None
    ) -> int:
        """Take classes and images out, restorably for 30 days. Returns how many images went.

        `images` are files or ids. With `label`, they leave that class only.
        """
        with self._session.changing() as transaction:
            model = editable(transaction.model, "remove images")
            return editing.remove(
                transaction, Choice(transaction.db, model, classes, images, label)
            )

    def restore(self, change: str) -> Change:
        """Bring back the images of one entry of `removed()`."""
        with self._session.changing() as transaction:
            undoing.restore(transaction, change)
        return _made(transaction)

    def forget(
        self,
        classes: Labels = None,
        images: Any = None,
        *,
        label: Label | None = None,
        removed: bool = False,
        dry_run: bool = False,
    ) -> int:
        """As `remove`, but it erases them for good. `removed` also erases all removed images."""
        erase = forgetting.preview if dry_run else forgetting.forget
        return erase(self._session, classes, images, label, removed)

    def relabel(self, images: Any, to: Label, *, label: Label | None = None) -> int:
        """Move images to the class `to`: those under `label`, if given. Returns how many moved."""
        with self._session.changing() as transaction:
            model = editable(transaction.model, "relabel images")
            choice = Choice(transaction.db, model, None, images, label)
            return editing.relabel(transaction, choice, label_text(to))

    def rename(self, old: Label, new: Label, *, join: bool = False) -> None:
        """With `join`, `new` may be a class already, and the two become one."""
        with self._session.changing() as transaction:
            editing.rename(transaction, transaction.model.known_class(old), label_text(new), join)

    def merge(self, *others: "Classifier", crop: Any = None) -> Self:
        """Become the model that also saw the others' images. They stay as they are.

        If their crops differ, `crop` must say which region the merged model reads.
        """
        copies = []
        for number, other in enumerate(others, 2):
            if not isinstance(other, Classifier):
                raise InputError(
                    f"merge takes classifiers, not a {type(other).__name__}. "
                    "For files, use merge(Classifier.load(path), ...)."
                )
            with other._session.reading() as (db, model):
                copies.append(merging.Other(other._name(number), in_memory(db), model))
        with self._session.changing() as transaction:
            merging.merge(transaction, self._name(1), copies, crop)
        return self

    def select(
        self,
        classes: Labels = None,
        images: Any = None,
        *,
        label: Label | None = None,
        lesson: int | None = None,
    ) -> Self:
        """A new classifier with only these classes and images, from only this lesson if given."""
        with self._session.reading() as (source, current):
            model, db = editable(current, "give up some of its images"), in_memory(source)
        labels = model.contents.lessons_labels
        if lesson is not None:
            labels = undoing.labels_of_lesson(labels, lesson)
        if lesson is None or any(each is not None for each in (classes, images, label)):
            labels = Choice(db, model, classes, images, label).exactly(labels)
        if not len(labels):
            raise InputError(f"Lesson {lesson} has none of these classes and images.")
        editing.keep_only(db, labels)
        self._session.store_relocation(db)
        return self._of(Session(PrivateStore(lambda: db), self._session.device))

    def set_crop(self, box: Any, taught: str | None = None) -> None:
        """Read only this region from now on. A model with images must be told what becomes of them.

        `taught` is "keep" if the camera moved, or "reread" or "remove" if the region changed.
        """
        cropping.set_crop(self._session, as_box(box), taught)

    def tune(
        self, precision: float, source: Any = None, labels: Any = None, *, dry_run: bool = False
    ) -> Tuning:
        """Answer only when confident enough for this share of answers to be right. 0: always."""
        if not 0 <= precision < 1:
            raise InputError(f"Give a precision from 0 to below 1, such as 0.98, not {precision}.")
        if not precision and not dry_run:
            return tuning.clear(self._session)
        return tuning.tune(self._session, float(precision), labelled_items(source, labels), dry_run)

    def tune_rejects(
        self,
        false_rejects: float | None = None,
        defects: Any = None,
        *,
        label: Label | None = None,
        dry_run: bool = False,
    ) -> list[RejectRate]:
        """Set the share of good parts that an inspecting model may reject, of `label` or of all.

        Given `defects`, it rejects no more of that share than it takes to catch them.
        """
        items = None if defects is None else sources.defects(defects)
        return changing.tune_rejects(self._session, false_rejects, items, label, dry_run)

    def start_inspecting(self) -> None:
        """Turn a model without images into an inspecting one. This cannot be undone."""
        changing.start_inspecting(self._session)

    def __getstate__(self) -> tuple[bytes, str]:
        with self._session.store.reading() as source:
            db = in_memory(source)
        self._session.store_relocation(db)
        return db.serialize(), self._session.device

    def __setstate__(self, state: tuple[bytes, str]) -> None:
        content, device = state
        (packed := in_memory()).deserialize(content)
        db = in_memory(packed)  # a deserialised database cannot grow past 1 GB
        self._session = Session(PrivateStore(lambda: db), device)

    @classmethod
    def _of(cls, session: Session) -> Self:
        classifier = cls.__new__(cls)
        classifier._session = session
        return classifier

    def _name(self, number: int) -> str:
        name = self._session.name
        return str(name) if isinstance(name, os.PathLike) else f"model {number}"


def _made(transaction: Transaction) -> Change:
    assert transaction.change is not None
    return transaction.change
