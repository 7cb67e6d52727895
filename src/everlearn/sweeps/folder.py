"""A sweep's folder: `sweep.json`, and a folder for each run."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.files import remove_leftovers, replacing, write_text
from everlearn.core.locks import locked
from everlearn.core.settings import flatten
from everlearn.executors.base import Failure
from everlearn.experiments.folder import RunFolder, stored_header
from everlearn.experiments.migrations import SETTINGS_VERSION
from everlearn.experiments.results import SWEEP_VERSION, Results, read_versioned
from everlearn.nn.encoders.custom import needed_by
from everlearn.sweeps.job import Job
from everlearn.sweeps.plan import Plan, PlannedRun


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.index_file = path, path / "sweep.json"
        self._marker = path.absolute() / f".driver-{uuid.uuid4().hex}"
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. A sweep needs a folder.")
        if (path / "spec.toml").exists() and (path / "events.jsonl").exists():
            raise InputError(f"{path} holds a single run. Choose another folder with --out.")

    def results(self, run: PlannedRun) -> Results | None:
        """None if the run is not finished. A folder with other settings is refused."""
        return RunFolder(self.path / run.folder, run.spec).finished_results()

    def has_results(self, run: PlannedRun) -> bool:
        return (self.path / run.folder / "results.json").exists()

    def has_checkpoint(self, run: PlannedRun) -> bool:
        return RunFolder(self.path / run.folder, run.spec).checkpoint_file.exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        def refuse() -> None:
            raise InputError(f"Another sweep is running in {self.path}.")

        with locked(self.path / ".lock", refuse):
            remove_leftovers(self.index_file)
            for stale in self.path.glob(".driver-*"):
                stale.unlink()
            self._marker.touch()
            try:
                yield
            finally:
                self._marker.unlink(missing_ok=True)

    def write_index(self, plan: Plan, runs: Sequence[PlannedRun]) -> None:
        """Finished runs of an earlier plan stay listed, so a sweep can be done in parts."""
        entries = {run.folder: run.entry() for run in runs}
        for entry in self._index()["runs"]:
            if (self.path / entry["folder"] / "results.json").exists():
                entries.setdefault(entry["folder"], entry)
        index = {
            "format_version": SWEEP_VERSION,
            "settings_version": self._index().get("settings_version", 1),
            "name": plan.name,
            "description": plan.description,
            "source": plan.source,
            "runs": list(entries.values()),
        }
        write_text(self.index_file, json.dumps(index, indent=1) + "\n")

    def job(self, run: PlannedRun) -> Job:
        folder = self.path.absolute() / run.folder
        spec = run.spec
        own = needed_by(spec.model)
        return Job(spec.learner, spec.to_dict(), folder, self._marker, spec.code, own)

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

    def earlier_rows(self) -> dict[str, dict[str, Any]]:
        """By label, the stored settings of each row that an earlier release began here."""
        index, rows = self._index(), {}
        if index.get("settings_version") == SETTINGS_VERSION:
            return {}
        for entry in index["runs"]:
            try:
                header = stored_header(self.path / entry["folder"])
            except InputError:  # a damaged run is reported if the plan has it
                continue
            if header and header["settings_version"] < SETTINGS_VERSION:
                rows[str(entry.get("label"))] = flatten(header["spec"])
        return rows

    def _index(self) -> dict[str, Any]:
        if not self.index_file.exists():
            return {"settings_version": SETTINGS_VERSION, "runs": []}
        try:
            index = read_versioned(self.index_file, SWEEP_VERSION)
            runs = [run | {"folder": str(run["folder"])} for run in index["runs"]]
        except (InputError, KeyError, TypeError) as error:
            if "Upgrade" in str(error):
                raise
            raise InputError(
                f"{self.index_file} is damaged. Delete it; the runs will be kept."
            ) from None
        return {**index, "runs": runs}
