"""A store, and the model that it held when last looked at. Every change goes through here."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from everlearn.classifier import changes, notices
from everlearn.classifier.closed_form import ClosedFormModel
from everlearn.classifier.errors import Busy, Damaged
from everlearn.classifier.inspection.model import InspectingModel
from everlearn.classifier.model import Model
from everlearn.classifier.results import Change, Notice
from everlearn.classifier.spec import WEIGHTS_KEY, ModelSpec, trained_models
from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.encoders.factory import check_device
from everlearn.heads.methods import METHODS
from everlearn.store import erasing, schema
from everlearn.store.contents import Contents
from everlearn.store.database import PrivateStore, Store, in_memory
from everlearn.store.history import Edit, next_to_redo


@dataclass
class Transaction:
    db: Connection
    model: Model
    """As it was before."""
    notices: list[Notice] = field(default_factory=list)
    change_id: str | None = None
    """Of the change that was made, undone or redone."""
    change: Change | None = None
    """The same, once the transaction has ended."""
    after: Model | None = None

    def begin(self, kind: str, final: bool = False) -> Edit:
        edit = Edit(self.db, kind, final)
        self.change_id = edit.id
        return edit


class Session:
    def __init__(
        self, store: Store, device: str, name: object = "the model", settings: Any = None
    ) -> None:
        """`settings` must repeat the model's own, or say where the encoder's weights are now."""
        check_device(device)
        self.store, self.device, self.name = store, device, name
        self.path: Path | None = None
        """The file that changes go to."""
        self.origin: Path | None = None
        """The file that a copy in memory came from."""
        self.known_paths: set[Path] = set()
        self.known_revisions: set[str] = set()
        """What it has loaded or saved. Any other revision at those paths is someone else's work."""
        self.last_change: Change | None = None
        self._writer, self._opening = threading.RLock(), threading.Lock()
        self._relocation: dict[str, Any] = {}
        with store.reading() as db:
            self.model = self._open(db, None, changed=False)
            if settings:
                self.model.spec.confirm(settings)
            if WEIGHTS_KEY in (settings or {}):
                moved = self.model.spec.changed(settings).model.encoder_weights
                self._relocation = {WEIGHTS_KEY: moved}
                self.model = self._open(db, self.model, changed=False)

    @contextmanager
    def reading(self) -> Iterator[tuple[Connection, Model]]:
        """The tables and the model, in step. Writers wait for the block, so keep it short."""
        with self.store.reading() as db:
            yield db, self._catch_up(db)

    def refresh(self) -> bool:
        earlier = self.model
        try:
            with self.store.reading(wait=False) as db:
                return self._catch_up(db) is not earlier
        except Busy:
            return False

    @contextmanager
    def changing(self) -> Iterator[Transaction]:
        """A block that sets no `change_id` has changed nothing."""
        with self._writer:
            with self.store.writing() as db:
                transaction = Transaction(db, self._catch_up(db))
                yield transaction
                after = transaction.model
                if transaction.change_id is not None:
                    after = self._finish(transaction)
            self.model = transaction.after = after
            self.last_change = transaction.change
        for notice in transaction.notices:
            warn(notice.text)

    def store_relocation(self, db: Connection) -> None:
        if self._relocation:
            schema.set_facts(db, {"settings": schema.fact(db, "settings") | self._relocation})

    def _finish(self, transaction: Transaction) -> Model:
        db, before = transaction.db, transaction.model
        self.store_relocation(db)
        if not next_to_redo(db):  # which may need what has expired
            erasing.erase_expired(db)
        schema.revise(db)
        after = self._open(db, before, changed=True)
        (change,) = changes.describe(db, after.contents, transaction.change_id)
        transaction.notices += notices.after_change(before, after, change)
        transaction.change = replace(change, notices=transaction.notices)
        return after

    def _catch_up(self, db: Connection) -> Model:
        with self._opening:
            if schema.fact(db, "revision") != self.model.contents.revision:
                self.model = self._open(db, self.model, changed=False)
            return self.model

    def _open(self, db: Connection, earlier: Model | None, changed: bool) -> Model:
        try:
            contents = Contents.read(db)
            settings = contents.settings | self._relocation
            kind = _kind(settings)
            return kind.open(db, contents, settings, self.device, earlier, changed)
        except InputError as error:
            if changed:
                raise
            raise type(error)(f"Cannot open {self.name}. {error}") from None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            if changed:
                raise
            detail = " ".join(str(error).split())[:200]
            raise Damaged(f"Cannot open {self.name}. It is damaged: {detail}") from error


def new_store(settings: Mapping[str, Any], device: str) -> PrivateStore:
    """A model without images, in memory."""
    check_device(device)
    spec, db = ModelSpec.resolve(settings), in_memory()
    _kind(spec.settings()).create(db, spec, device)
    schema.revise(db)
    return PrivateStore(lambda: db)


def _kind(settings: Mapping[str, Any]) -> type[Model]:
    if (method := settings["method.name"]) not in METHODS:
        return trained_models(method)
    return InspectingModel if settings.get("classifier.inspect") else ClosedFormModel
