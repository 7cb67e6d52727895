"""Opening a model's file, and writing copies of it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from everlearn.classifier.errors import CannotEdit, ChangedMeanwhile
from everlearn.classifier.session import Session, new_store
from everlearn.core.errors import InputError
from everlearn.core.files import real_path
from everlearn.store import erasing, schema
from everlearn.store.contents import Contents
from everlearn.store.copying import mirror
from everlearn.store.database import FileStore, PrivateStore, in_memory

Settings = Mapping[str, Any]


def load(path: Path, settings: Settings, device: str) -> Session:
    db = FileStore(path).copy()
    session = Session(PrivateStore(lambda: db), device, path, settings)
    session.origin = path
    _remember(session, path, session.model.contents.revision)
    return session


def follow(
    path: Path, settings: Settings, device: str, new: Settings | None, write_now: bool
) -> Session:
    """If there is no file, a model with the settings `new` is written: now, or by a change."""
    store = _store(path, new, device)
    if write_now and store.initial is not None:
        with store.writing():
            pass
    session = Session(store, device, path, settings)
    session.path = path
    return session


@contextmanager
def holding(path: Path, settings: Settings, device: str, create: bool) -> Iterator[Session]:
    """One transaction for all of the block. Afterwards, the file is copied if it is needed."""
    file = _store(path, settings if create else None, device)
    session = before = None
    try:
        with file.writing() as db:
            session = Session(PrivateStore(lambda: db), device, path, settings)
            session.path, before = path, session.model
            yield session
            session.store_relocation(db)
    except BaseException:
        if session and before:
            session.model = before
        raise
    finally:
        if session:
            session.store = PrivateStore(FileStore(path).copy)
            session.path, session.origin = None, path
            _remember(session, path, session.model.contents.revision)


def save(session: Session, path: Path) -> None:
    target = real_path(path)
    if session.path is not None and target == real_path(session.path):
        with session.store.writing() as db:
            session.store_relocation(db)
        return
    with session.store.reading() as source, FileStore(path).writing(create=True) as db:
        is_known = session.known_paths & {path.absolute(), target}
        if is_known and schema.fact(db, "revision") not in (None, *session.known_revisions):
            raise ChangedMeanwhile(
                f"{path} has changed since this model was loaded or saved there, and that would "
                "be lost. Save to another file and merge the two, or use Classifier.shared."
            )
        mirror(source, db)
        session.store_relocation(db)
        saved = schema.fact(db, "revision")
    session.origin = session.origin or path
    _remember(session, path, saved)


def share(session: Session, path: Path) -> None:
    """Write the present model without its paths, notes, thumbnails, removed images or history."""
    own = session.path, session.origin
    if real_path(path) in (real_path(each) for each in own if each):
        raise InputError(f"The copy to share cannot replace the model itself, {path}.")
    with session.reading() as (source, model):
        db = in_memory(source)
    if not model.spec.is_closed_form:
        raise CannotEdit(
            f"A {model.spec.name} model may hold taught pictures in its replay memory, so there is "
            "no copy to share. Export it to ONNX."
        )
    erasing.erase_private_parts(db, model.contents)
    schema.revise(db)
    contents = Contents.read(db)
    model.open(db, contents, contents.settings, "cpu", earlier=model, changed=True)
    schema.set_facts(db, {"shared_revision": schema.fact(db, "revision")})
    with FileStore(path).writing(create=True) as target:
        _require_nothing_to_lose(target, path)
        mirror(db, target)


def _remember(session: Session, path: Path, revision: str) -> None:
    """Under both names, as a link may lead to another model by the time of the next save."""
    session.known_paths |= {path.absolute(), real_path(path)}
    session.known_revisions.add(revision)


def _store(path: Path, new: Settings | None, device: str) -> FileStore:
    store = FileStore(path)
    if new is not None and not store.exists():
        store.initial = new_store(new, device)
    return store


def _require_nothing_to_lose(db: Connection, path: Path) -> None:
    if schema.fact(db, "revision") != schema.fact(db, "shared_revision"):
        raise InputError(f"{path} is a model, and the copy would replace it. Name a new file.")
