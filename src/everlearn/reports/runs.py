"""Finding finished runs. Only their JSON is read, so the method need not be installed."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from everlearn.core.errors import InputError
from everlearn.core.settings import flatten
from everlearn.experiments.migrations import upgrade_index
from everlearn.experiments.results import SWEEP_VERSION, Results, read_results, read_versioned

ORDER_KEYS = ("scenario.class_order", "scenario.domain_order")
Number = Annotated[float, Field(ge=-1e30, le=1e30)]
Share = Annotated[float, Field(ge=0, le=1)]


class _Stored(BaseModel):
    """Fields that a later version adds are ignored."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


_Kind = TypeVar("_Kind", bound=_Stored)


class StoredPoint(_Stored):
    images: int
    ends_task: bool = True
    accuracy: list[Number | None]
    overall: Number | None = None


class RoutingDiagnostics(_Stored):
    fewest_paths: Number
    shuffled_accuracy: Number
    shuffle_cost: Number
    shuffle_error: Number
    overlap_within_classes: Number | None
    overlap_between_classes: Number | None
    overlap_between_tasks: Number | None
    collapsed: bool = False


class Run(_Stored):
    folder: Path
    spec: dict[str, dict[str, Any]]
    environment: dict[str, Any]
    encoder: dict[str, Any] | None = None
    data: dict[str, Any] = {}
    code: str | None = None
    tasks: list[Annotated[list[str], Field(min_length=1)]] = Field(min_length=1)
    classes: list[str] = []
    domains: list[str] | None = None
    class_accuracy: dict[str, Number | None] = {}
    accuracy_matrix: list[list[Number | None]]
    metrics: dict[str, Number | None]
    cost: dict[str, Number | None]
    curve: list[StoredPoint] = []
    routing: list[list[list[Share]] | None] | None = None
    routing_diagnostics: RoutingDiagnostics | None = None

    @classmethod
    def of(cls, results: Results, file: Path) -> Self:
        return _checked(cls, {**results, "folder": file.parent}, file)

    @model_validator(mode="after")
    def _fits_its_tasks(self) -> Self:
        rows = self.accuracy_matrix
        if len(rows) != len(self.tasks) or any(len(row) <= at for at, row in enumerate(rows)):
            raise ValueError("accuracy_matrix does not fit the tasks")
        if not self.seed.isdecimal():
            raise ValueError("run.seed is not a whole number")
        if self.domains is not None and len(self.domains) != len(rows):
            raise ValueError("domains do not fit the tasks")
        if "method.name" not in self.settings:
            raise ValueError("spec names no method")
        if self.routing is not None:
            shapes = {tuple(map(len, layers)) for layers in self.routing if layers}
            sizes = {size for shape in shapes for size in shape}
            if len(self.routing) != len(self.class_names) or len(shapes) > 1 or len(sizes) > 1:
                raise ValueError("routing does not fit the classes")
        return self

    @cached_property
    def settings(self) -> dict[str, Any]:
        return flatten(self.spec)

    def value(self, key: str) -> float | None:
        """A metric or a cost."""
        return self.metrics.get(key, self.cost.get(key))

    @property
    def method(self) -> str:
        return str(self.settings["method.name"])

    @property
    def seed(self) -> str:
        return str(self.settings.get("run.seed", 0))

    @property
    def class_names(self) -> list[str]:
        return self.classes or [name for names in self.tasks for name in names]

    @property
    def task_names(self) -> list[list[str]]:
        """What tells each task from the others: its domain, or else its classes."""
        return [[name] for name in self.domains] if self.domains else self.tasks

    @property
    def replicate(self) -> tuple[str, ...]:
        """Runs with the same replicate saw the same stream: its seed, and any given order."""
        orders = (self.settings.get(key) for key in ORDER_KEYS)
        return self.seed, *(json.dumps(order) for order in orders if isinstance(order, list))

    @property
    def encoder_name(self) -> str | None:
        name = (self.encoder or {}).get("name") or self.settings.get("model.encoder")
        return str(name) if name else None


class SweepEntry(_Stored):
    folder: str
    label: str
    published: dict[str, tuple[Number, Number | None] | None] | None = None
    departures: list[str] = []
    search: str | None = None
    superseded: bool = False


class SweepIndex(_Stored):
    name: str = ""
    description: str | None = None
    source: str | None = None
    runs: list[SweepEntry]


@dataclass
class Found:
    runs: list[Run] = field(default_factory=list)
    sweeps: list[SweepIndex] = field(default_factory=list)
    entries: dict[Path, list[tuple[SweepIndex, SweepEntry]]] = field(default_factory=dict)
    """What sweeps say about each run folder."""
    places: dict[Path, int] = field(default_factory=dict)
    """For each run folder, which of the given paths led to it first."""
    warnings: list[str] = field(default_factory=list)


def find_runs(paths: Sequence[Path]) -> Found:
    """Every finished run under `paths`. One damaged file does not hide the others."""
    if not paths:
        raise InputError("Name at least one folder of runs.")
    found = Found()
    files: dict[Path, int] = {}
    for place, path in enumerate(paths):
        for file in _files(path):
            files.setdefault(file, place)
    found.places = {file.parent: place for file, place in reversed(files.items())}
    started = {file.parent for file in files if file.name == "spec.toml"}
    for file in files:
        if file.name not in ("spec.toml", "sweep.json"):
            started.discard(file.parent)
            try:
                found.runs.append(Run.of(read_results(file), file))
            except InputError as error:
                if len(files) == 1:
                    raise
                found.warnings.append(f"Left out: {error}")
    _read_sweeps(found)
    _leave_out_superseded(found)
    roots = [path.resolve() for path in paths]
    planned = {folder for folder in found.entries if any(map(folder.is_relative_to, roots))}
    found.warnings += _unfinished(started | planned)
    if not found.runs:
        where = ", ".join(map(str, paths[:3])) + (", …" if paths[3:] else "")
        reason = found.warnings[0] if found.warnings else "A finished run has a results.json."
        raise InputError(f"There is no finished run in {where}. {reason}")
    return found


def _leave_out_superseded(found: Found) -> None:
    """The runs of a search's earlier winner. They are kept if nothing else was asked for."""
    superseded = {
        folder
        for folder, entries in found.entries.items()
        if all(entry.superseded for _, entry in entries)
    }
    kept = [run for run in found.runs if run.folder not in superseded]
    if kept and len(kept) < len(found.runs):
        labels = {found.entries[folder][0][1].label for folder in superseded}
        found.warnings.append(f"Left out: {', '.join(sorted(labels))}, beaten in a wider search.")
        found.runs = kept


def _unfinished(folders: set[Path]) -> Iterator[str]:
    missing = {folder for folder in folders if not (folder / "results.json").exists()}
    failed = {folder for folder in missing if (folder / "error.txt").exists()}
    for runs, state, note in (
        (missing - failed, "not finished", ""),
        (failed, "failed", " Its error.txt says why."),
    ):
        if runs:
            count = "1 run has" if len(runs) == 1 else f"{len(runs)} runs have"
            yield f"Left out: {count} {state}, such as {Path(*min(runs).parts[-2:])}.{note}"


def _files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise InputError(f"There is no folder {path}.")
    path = path.resolve()
    if path.is_file():
        if path.suffix != ".json":
            raise InputError(f"{path} is not a folder of runs. Name the output with --out.")
        if path.name != "sweep.json":
            yield path
            return
        path = path.parent
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__")))
        yield from (Path(folder, name) for name in ("results.json", "spec.toml") if name in names)
        # Links may lead to a whole data set or in a circle, so only those to a run are followed.
        linked = (Path(folder, name, "results.json") for name in subfolders)
        yield from (file.resolve() for file in linked if _is_linked_run(file))


def _is_linked_run(file: Path) -> bool:
    return file.parent.is_symlink() and os.access(file, os.R_OK)


def _read_sweeps(found: Found) -> None:
    """Look above the runs too, so that a part of a sweep keeps its labels."""
    folders = {run.folder for run in found.runs}
    for above in sorted({parent for folder in folders for parent in (folder, *folder.parents)}):
        if not os.access(file := above / "sweep.json", os.R_OK):
            continue
        try:
            sweep = _checked(SweepIndex, read_versioned(file, SWEEP_VERSION), file)
        except InputError as error:
            found.warnings.append(f"No labels or published figures: {error}")
            continue
        sweep = SweepIndex.model_validate(upgrade_index(sweep.model_dump()))
        homes = [Path(os.path.normpath(above / entry.folder)) for entry in sweep.runs]
        if not folders.isdisjoint(homes):
            found.sweeps.append(sweep)
            for home, entry in zip(homes, sweep.runs, strict=True):
                found.entries.setdefault(home, []).append((sweep, entry))


def _checked(kind: type[_Kind], document: Any, file: Path) -> _Kind:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{file} is damaged: {where}{': ' * bool(where)}{reason}.") from None
