"""Transactions on a model: in its file, which programs share, or in a copy in memory."""

import os
import sqlite3
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from sqlite3 import Connection
from typing import Protocol

from everlearn.core.errors import InputError
from everlearn.core.files import real_path, remove_leftovers, replacing, require_writable
from everlearn.core.locks import locked
from everlearn.core.log import warn
from everlearn.store import migrations, schema
from everlearn.store.copying import mirror
from everlearn.store.errors import Busy, CannotWrite, Damaged, ModelGone

_PATIENCE_SECONDS = 600
_PRAGMAS = (
    "trusted_schema = OFF",
    "secure_delete = ON",
    "synchronous = EXTRA",
    "cache_spill = OFF",  # spilling would lock readers out for the rest of a large lesson
)


class Store(Protocol):
    def reading(self, wait: bool = True) -> AbstractContextManager[Connection]:
        """The model as it is now. Without `wait`, it raises `Busy` rather than wait."""

    def writing(self) -> AbstractContextManager[Connection]:
        """The same, to change. All of the block counts, or none of it."""


class PrivateStore:
    """A connection that no other program uses. It is opened when it is first needed."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect, self._lock = connect, threading.RLock()

    @cached_property
    def _db(self) -> Connection:
        return self._connect()

    @contextmanager
    def reading(self, wait: bool = True) -> Iterator[Connection]:
        if not self._lock.acquire(blocking=wait):
            raise Busy("The model is being changed.")
        try:
            yield self._db
        finally:
            self._lock.release()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._lock:
            self._db.execute("SAVEPOINT change")
            try:
                yield self._db
            except BaseException:
                if self._db.in_transaction:  # a full disk has ended it already
                    self._db.execute("ROLLBACK TO change")
                raise
            finally:
                if self._db.in_transaction:
                    self._db.execute("RELEASE change")


class FileStore:
    """It opens the path anew for each use, so a file that was replaced or re-linked is followed.

    Nothing here opens a database with `open`: closing that would release SQLite's locks.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() == ".onnx":
            raise InputError(
                "A name that ends in .onnx is for an exported model, which can only predict. "
                f"A model that learns could be {path.with_suffix('.everlearn')}."
            )
        self.path = path
        self.initial: Store | None = None
        """It stands for the model until there is a file, which the first change creates."""
        self._migrated: tuple[object, PrivateStore] | None = None

    def exists(self) -> bool:
        try:
            with self.reading():
                return True
        except ModelGone:
            return False

    @contextmanager
    def reading(self, wait: bool = True) -> Iterator[Connection]:
        with self._explained(), self._source(wait) as db:
            yield db

    @contextmanager
    def writing(self, create: bool = False) -> Iterator[Connection]:
        """With `create`, a missing file is made, with empty tables."""
        with self._explained(writing=True), self._locked(create or bool(self.initial)) as db:
            is_new = schema.is_blank(db)
            if not is_new:
                schema.verify(db, self.path)
            elif not (create or self.initial):
                raise self._gone()
            try:
                if is_new:
                    self._fill(db)
                yield db
                db.execute("COMMIT")
            except BaseException:
                if is_new:
                    with suppress(OSError):
                        real_path(self.path).unlink()
                raise
        self.initial = None

    def copy(self) -> Connection:
        with self.reading() as db:
            db.backup(copy := in_memory())  # quicker than `mirror`, but not for a writer's rows
        return copy

    def _fill(self, db: Connection) -> None:
        schema.create(db)
        if self.initial is not None:
            with self.initial.reading() as initial:
                mirror(initial, db)

    @contextmanager
    def _source(self, wait: bool) -> Iterator[Connection]:
        other = self.initial
        if self._stat() is not None:
            with closing(self._connect(_PATIENCE_SECONDS if wait else 0.05)) as db:
                db.execute("BEGIN")
                if not _is_sqlite(db):
                    other = self._earlier_format()
                elif not schema.is_blank(db):
                    schema.verify(db, self.path)
                    self.initial = self._migrated = None
                    yield db
                    return
        if other is None:
            raise self._gone()
        with other.reading() as db:
            yield db

    def _earlier_format(self) -> PrivateStore:
        """A file of an earlier release stays as it is until it is changed."""
        state = migrations.state_of(real_path(self.path))
        if self._migrated is None or self._migrated[0] != state:
            db = in_memory()
            migrations.migrate(self.path, db)
            self._migrated = state, PrivateStore(lambda: db)
        return self._migrated[1]

    @contextmanager
    def _locked(self, create: bool) -> Iterator[Connection]:
        """A write transaction on the file that has the path once it is our turn."""
        require_writable(self.path)
        has_waited = False
        while True:
            if (before := self._stat()) is None:
                if not create:
                    raise self._gone()
                target = real_path(self.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                self._connect(0, "rwc").close()
                continue
            with closing(self._connect(1)) as db:
                try:
                    is_sqlite = _is_sqlite(db)
                    if is_sqlite:
                        _configure(db)
                        db.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                        raise
                    if not has_waited:
                        warn(f"Waiting for another process to finish with {self.path}.")
                    has_waited = True
                    continue
                if is_sqlite and (now := self._stat()) and os.path.samestat(before, now):
                    db.execute(f"PRAGMA busy_timeout = {1000 * _PATIENCE_SECONDS}")
                    yield db
                    return
            if not is_sqlite:
                target = real_path(self.path)
                with locked(target.with_name(f".{target.name}.lock")):  # as its own writers do
                    with closing(self._connect(_PATIENCE_SECONDS)) as db:
                        if _is_sqlite(db):
                            continue
                    with self._converting(target) as db:
                        yield db
                    return

    @contextmanager
    def _converting(self, target: Path) -> Iterator[Connection]:
        """A transaction on an earlier release's model, which replaces its file if it succeeds."""
        remove_leftovers(target)
        with self._earlier_format().reading() as migrated:
            try:
                migrated.execute("BEGIN")
                yield migrated
                with replacing(target) as scratch, closing(sqlite3.connect(scratch)) as db:
                    db.execute("PRAGMA journal_mode = OFF")
                    migrated.backup(db)
                migrations.remove_side_files(target)
            finally:
                migrated.rollback()
                self._migrated = None

    def _stat(self) -> os.stat_result | None:
        try:
            status = real_path(self.path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "no ordinary file"
            raise InputError(f"{self.path} is {kind}. The model comes first, as in shop.everlearn.")
        return status

    def _connect(self, timeout: float, mode: str = "rw") -> Connection:
        """Even a reader asks to write, so that it can roll back what a killed writer began."""
        address = f"{real_path(self.path).as_uri()}?mode={mode}"
        db = sqlite3.connect(
            address, timeout, uri=True, isolation_level=None, check_same_thread=False
        )
        db.execute("PRAGMA trusted_schema = OFF")
        return db

    def _gone(self) -> ModelGone:
        return ModelGone(f"There is no model file at {self.path}.")

    @contextmanager
    def _explained(self, writing: bool = False) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise Busy(f"Another program is holding {self.path}.") from error
            if not writing:
                raise InputError(f"Cannot read {self.path}: {error}.") from error
            raise CannotWrite(
                f"Cannot write {self.path}: {error}. Nothing was changed. The file and its folder "
                "must be writable, and the disk must have room."
            ) from error
        except sqlite3.DatabaseError as error:
            raise Damaged(f"{self.path} is cut short or damaged ({error}).") from error


def in_memory(source: Connection | None = None) -> Connection:
    """A copy of `source`, or else empty tables."""
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    _configure(db)
    schema.create(db)
    if source is not None:
        db.execute("BEGIN")
        mirror(source, db)
        db.execute("COMMIT")
    return db


def _configure(db: Connection) -> None:
    if not db.execute("PRAGMA page_count").fetchone()[0]:
        db.execute("PRAGMA page_size = 8192")  # a page holds one embedding
    for pragma in _PRAGMAS:
        db.execute(f"PRAGMA {pragma}")


def _is_sqlite(db: Connection) -> bool:
    try:
        db.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
            raise
        return False
    return True
