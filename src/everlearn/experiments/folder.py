"""A run's folder: its settings, event log, checkpoint and results."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import remove_leftovers, write_text
from everlearn.core.locks import locked
from everlearn.core.log import warn
from everlearn.core.settings import flatten
from everlearn.experiments.checkpoints import (
    CHECKPOINT_FILE,
    FROZEN_FILE,
    Checkpoints,
    read_checkpoint,
)
from everlearn.experiments.code_digest import was_edited
from everlearn.experiments.migrations import SETTINGS_VERSION
from everlearn.experiments.results import Results, read_results
from everlearn.experiments.settings_file import SettingsFile, load_settings
from everlearn.experiments.spec import Spec

EVENTS_VERSION = 1


class RunFolder:
    """Belongs to one set of settings, and refuses any other."""

    def __init__(self, path: Path, spec: Spec) -> None:
        self.path, self.spec = path, spec
        self.results_file = path / "results.json"
        self.spec_file = path / "spec.toml"
        self.checkpoint_file = path / CHECKPOINT_FILE
        self._checkpoints = Checkpoints(path)
        self.events_file = path / "events.jsonl"

    def finished_results(self) -> Results | None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. A run needs a folder.")
        if (self.path / "sweep.json").exists() and not self.spec_file.exists():
            raise InputError(
                f"{self.path} holds a sweep. Give the run a folder of its own, such as "
                f"--out {self.path / self.spec.learner.name}."
            )
        if self.results_file.exists():
            results = read_results(self.results_file)
            self._require_same(Spec.resolve(results["spec"]))
            if was_edited(results.get("code"), self.spec.code):
                raise InputError(
                    f"Your method's or backbone's code has changed since the run in "
                    f"{self.path} finished. Delete that folder, or choose another with --out."
                )
            return results
        if self.spec_file.exists():
            try:
                stored = load_settings(self.spec_file).spec({})
            except InputError as error:
                raise InputError(f"Fix or delete {self.spec_file}. {error}") from None
            self._require_same(stored)
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        def refuse() -> None:
            raise InputError(f"Another process is running in {self.path}.")

        with locked(self.path / ".lock", refuse, keep=True):
            for file in (self.results_file, self.spec_file, self.checkpoint_file):
                remove_leftovers(file)
            remove_leftovers(self.path / FROZEN_FILE)
            yield

    def write_spec(self) -> None:
        if not self.spec_file.exists():  # one that is there says the same, and may be the user's
            write_text(self.spec_file, self.spec.to_toml())

    def save_checkpoint(self, learner: nn.Module, notes: Mapping[str, Any], whole: bool) -> None:
        self._checkpoints.save(learner, {**self.header(), **notes}, whole)

    def load_checkpoint(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        if not self.checkpoint_file.exists():
            return None
        state, notes = self._checkpoints.load()
        self._require_same(Spec.resolve(notes["spec"]))
        if was_edited(notes.get("code"), self.spec.code):
            warn(
                f"Your method's or backbone's code has changed since the checkpoint, so this "
                f"run will mix two versions. For a clean one, delete {self.path}."
            )
        return state, notes

    def header(self) -> dict[str, Any]:
        """What identifies the run, in its checkpoint and its results."""
        spec = self.spec
        return {"spec": spec.to_dict(), "settings_version": SETTINGS_VERSION, "code": spec.code}

    def log(self, event: str, **details: Any) -> None:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        record = {"format_version": EVENTS_VERSION, "time": time, "event": event, **details}
        try:
            with self.events_file.open("ab+") as file:
                file.seek(max(file.tell() - 1, 0))
                torn = file.read(1) not in (b"", b"\n")  # by a kill or a full disk
                if torn:
                    file.write(b"\n")
                file.write(json.dumps(record).encode() + b"\n")
        except OSError as error:
            raise EverlearnError(f"Cannot write in {self.path}: {error.strerror}.") from error

    def _require_same(self, stored: Spec) -> None:
        if differences := self.spec.differences(stored):
            raise InputError(
                f"{self.path} holds a run with other settings ({'; '.join(differences[:3])}). "
                f"Choose another folder with --out, or resume with `everlearn run {self.path}`."
            )


def stored_header(folder: Path) -> dict[str, Any] | None:
    """What `RunFolder.header` said of the run in `folder`. None if none has begun there."""
    if (folder / "results.json").is_file():
        return read_results(folder / "results.json")
    if (folder / CHECKPOINT_FILE).is_file():
        return read_checkpoint(folder / CHECKPOINT_FILE)[1]
    return None


def stored_settings(folder: Path) -> SettingsFile:
    """All the settings of the run in `folder`, whatever today's defaults are."""
    if header := stored_header(folder):
        return SettingsFile(layers=[(None, flatten(header["spec"]))])
    if (folder / "spec.toml").is_file():
        return load_settings(folder / "spec.toml")
    return load_settings(folder)  # which says what else the folder may be
