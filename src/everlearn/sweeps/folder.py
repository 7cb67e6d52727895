"""A sweep's folder: `sweep.json`, and a folder for each run. Several processes may share it."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.files import remove_leftovers, replacing, write_text
from everlearn.core.locks import locked
from everlearn.core.settings import flatten
from everlearn.core.versions import NewerFormatError
from everlearn.executors.base import Failure
from everlearn.experiments.events import Callback
from everlearn.experiments.folder import RunFolder, stored_header
from everlearn.experiments.migrations import SETTINGS_VERSION, upgrade_index
from everlearn.experiments.results import SWEEP_VERSION, Results, read_versioned
from everlearn.nn.encoders.custom import needed_by
from everlearn.sweeps.job import Job
from everlearn.sweeps.plan import Candidate, History, Plan, PlannedRun


class _TakenError(Exception):
    pass


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.index_file = path, path / "sweep.json"
        self._marker = f".driver-{uuid.uuid4().hex}"
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. A sweep needs a folder.")
        if (path / "spec.toml").exists() and (path / "events.jsonl").exists():
            raise InputError(f"{path} holds a single run. Choose another folder with --out.")
        self._earlier_errors = {file: _changed(file) for file in path.glob("*/error.txt")}
        self._earlier_errors |= {file: _changed(file) for file in path.glob("*/*/error.txt")}

    def results(self, run: PlannedRun) -> Results | None:
        """None if the run is not finished. A folder with other settings is refused."""
        return RunFolder(self.path / run.folder, run.spec).finished_results()

    def has_checkpoint(self, run: PlannedRun) -> bool:
        return RunFolder(self.path / run.folder, run.spec).checkpoint_file.exists()

    def recent_error(self, run: PlannedRun) -> str | None:
        """Why the run failed, if it has done so since this process began."""
        file = self.path / run.folder / "error.txt"
        if _changed(file) in (None, self._earlier_errors.get(file)):
            return None
        return file.read_text(encoding="utf-8").strip().rpartition("\n")[2]

    def claim(self, run: PlannedRun) -> ExitStack | None:
        """Reserve the run until the result is closed or this process dies. None if it is taken."""
        claim = ExitStack()
        try:
            claim.enter_context(self._claimed(self.path / run.folder))
        except _TakenError:
            return None
        return claim

    @contextmanager
    def _claimed(self, folder: Path) -> Iterator[None]:
        def give_up() -> None:
            raise _TakenError

        with locked(folder / ".claim", give_up, keep=True):
            for stale in folder.glob(".driver-*"):
                stale.unlink()
            (folder / self._marker).touch()
            try:
                yield
            finally:
                (folder / self._marker).unlink(missing_ok=True)

    def write_index(
        self, plan: Plan, runs: Sequence[PlannedRun], winners: Sequence[Candidate] = ()
    ) -> None:
        """Finished runs of other plans stay listed, so a sweep can be done in parts."""
        with locked(self.path / ".lock", keep=True):
            remove_leftovers(self.index_file)
            earlier = self._index()
            entries = {run.folder: run.entry() for run in runs}
            for entry in earlier["runs"]:
                if entry["folder"] not in entries and self._has_begun(entry["folder"]):
                    entries[entry["folder"]] = entry
            labels = {winner.runs[0].search: winner.runs[0].label for winner in winners}
            for entry in entries.values():
                if entry.get("search") in labels and not _is_trial(entry):
                    entry["superseded"] = entry["label"] != labels[entry["search"]]
            index = {
                "format_version": SWEEP_VERSION,
                "settings_version": earlier["settings_version"],
                "name": plan.name,
                "description": plan.description,
                "source": plan.source,
                "runs": list(entries.values()),
            }
            write_text(self.index_file, json.dumps(index, indent=1, default=str) + "\n")

    def job(self, run: PlannedRun, callback: Callback | None) -> Job:
        folder, spec = self.path.absolute() / run.folder, run.spec
        marker, backbones = folder / self._marker, needed_by(spec.model)
        return Job(spec.learner, spec.to_dict(), folder, marker, spec.code, backbones, callback)

    def receive(self, run: PlannedRun, files: Mapping[str, bytes]) -> None:
        folder = self.path / run.folder
        (folder / "error.txt").unlink(missing_ok=True)
        for name in sorted(files, key=lambda name: name == "results.json"):  # it marks the end
            with replacing(folder / name) as scratch:
                scratch.write_bytes(files[name])

    def record_failure(self, run: PlannedRun, failure: Failure) -> Path:
        path = self.path / run.folder / "error.txt"
        text = failure.traceback or f"{failure.message}\n"
        write_text(path, text.encode(errors="backslashreplace").decode())
        return path

    def history(self) -> History:
        index, history = self._index(), History()
        for entry in index["runs"]:
            folder = self.path / entry["folder"]
            if _is_trial(entry) and "chosen" in entry and (folder / "results.json").exists():
                history.trials.setdefault(entry["search"], []).append(entry["chosen"])
            if index["settings_version"] == SETTINGS_VERSION:
                continue
            with suppress(InputError):  # a damaged run is reported if the plan has it
                header = stored_header(folder)
                if header and header["settings_version"] < SETTINGS_VERSION:
                    history.rows[entry["label"]] = flatten(header["spec"])
        return history

    def _has_begun(self, folder: str) -> bool:
        """Whether the run has finished, or some process is working on it."""
        path = self.path / folder
        return (path / "results.json").exists() or any(path.glob(".driver-*"))

    def _index(self) -> dict[str, Any]:
        if not self.index_file.exists():
            return {"settings_version": SETTINGS_VERSION, "runs": []}
        try:
            index = read_versioned(self.index_file, SWEEP_VERSION)
            runs = [
                run | {key: str(run[key]) for key in ("folder", "label")} for run in index["runs"]
            ]
        except (InputError, KeyError, TypeError) as error:
            if isinstance(error, NewerFormatError):
                raise
            raise InputError(
                f"{self.index_file} is damaged. Delete it; the runs will be kept."
            ) from None
        return upgrade_index({**index, "runs": runs})


def _is_trial(entry: Mapping[str, Any]) -> bool:
    return bool(entry["folder"].startswith("validation/"))


def _changed(file: Path) -> int | None:
    try:
        return file.stat().st_mtime_ns
    except OSError:
        return None
