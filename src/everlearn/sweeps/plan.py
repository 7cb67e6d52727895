"""From a preset or a file to the list of runs, each checked before any starts."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.settings import flatten
from everlearn.experiments.keys import EXECUTION_KEYS
from everlearn.experiments.settings_file import SettingsFile, load_settings
from everlearn.experiments.spec import Spec
from everlearn.methods.registry import get_method
from everlearn.sweeps.paper import Paper
from everlearn.sweeps.points import Point, list_points, too_many_runs, with_earlier_trials
from everlearn.sweeps.table import MOST_RUNS, SweepTable, under
from everlearn.sweeps.warnings import plan_warnings, unequal_memories

_LONGEST_NAME = 100  # bytes


@dataclass(frozen=True)
class PlannedRun:
    folder: str
    label: str
    spec: Spec
    published: dict[str, list[float | None]] | None
    departures: list[str]
    search: str | None = None
    """The label without the `chosen` values. None if the run is no part of a search."""
    chosen: dict[str, Any] = field(default_factory=dict)

    def entry(self) -> dict[str, Any]:
        """The run as `sweep.json` lists it."""
        entry = {
            "folder": self.folder,
            "label": self.label,
            "stage": "validation" if self.spec.data.validation else "test",
            "published": self.published,
            "departures": self.departures,
        }
        if self.search is None:
            return entry
        return entry | {"search": self.search, "chosen": self.chosen}


@dataclass(frozen=True)
class Candidate:
    """Settings that compete in `trials` on validation data. The winner's `runs` follow."""

    trials: list[PlannedRun]
    runs: list[PlannedRun]


@dataclass(frozen=True)
class Plan:
    name: str
    description: str
    source: str | None
    default_folder: Path
    first_runs: list[PlannedRun]
    """All that need no winner."""
    searches: dict[str, list[Candidate]]
    warnings: list[str]

    def size(self) -> int:
        return len(self.first_runs) + sum(len(one[0].runs) for one in self.searches.values())


@dataclass(frozen=True)
class History:
    """What a sweep's folder already holds."""

    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By label, the stored settings of each row that an earlier release began."""
    trials: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """By search, the values that finished trials had."""


def plan_sweep(
    preset: str | Path,
    settings: Mapping[str, Any],
    methods: Sequence[str] = (),
    history: History | None = None,
) -> Plan:
    """`settings` may also change the sweep (`sweep.seeds`) and one method (`for.er.method.lr`)."""
    history = history or History()
    overrides = flatten(settings)
    file = load_settings(preset)
    table = SweepTable.read(file.sweep, under("sweep.", overrides))
    rows = table.all_rows()
    taken = {*rows, *(row.get("method.name") for row in rows.values())}
    added = [method for method in dict.fromkeys(methods) if method not in taken]
    table = table.model_copy(update={"methods": (*table.methods, *added)})
    name = Path(preset).stem
    deciding = {key: overrides[key] for key in overrides if key not in EXECUTION_KEYS}
    changed = f"-{_digest(deciding)}" if deciding else ""
    paper = Paper.of(file, table)
    points = list_points(_with_method_layers(file, under("for.", overrides)), table, overrides)
    points = with_earlier_trials(points, history.trials)
    seeds = () if "run.seed" in overrides else table.seeds
    trials = len(table.choose_seeds) * sum(point.competes for point in points)
    if trials + max(len(seeds), 1) * len({point.search for point in points}) > MOST_RUNS:
        raise too_many_runs()
    specs = [point.spec() for point in points]
    _refuse_twins(points, specs)
    warnings = plan_warnings(table, points, "method.name" in file.settings(overrides))
    for place, point in enumerate(points):
        if point.label in history.rows:
            begun = _as_begun(point, history.rows[point.label], overrides)
            if kept := specs[place].differences(begun):
                warnings.append(f"{point.label} keeps what it began with: {'; '.join(kept)}.")
            specs[place] = begun

    first_runs: list[list[PlannedRun]] = []
    searches: dict[str, list[Candidate]] = {}
    for point, spec, stem in zip(points, specs, _stems(p.label for p in points), strict=True):
        published, departures = paper.figures(point.row), paper.departures(point, spec)
        run = PlannedRun(stem, point.label, spec, published, departures)
        if point.competes:
            run = replace(run, search=point.search, chosen=point.choice)
        runs = _seeded(run, seeds)
        if point.competes:
            held_out = spec.data.model_copy(update={"validation": table.validation})
            trial = replace(run, folder=f"validation/{stem}", published=None, departures=[])
            trial = replace(trial, spec=replace(spec, data=held_out))
            candidate = Candidate(_seeded(trial, table.choose_seeds), runs)
            searches.setdefault(point.search, []).append(candidate)
            runs = candidate.trials
        first_runs.append(runs)
    folder = Path("runs", _slug(name) + changed)
    warnings += unequal_memories(points, specs)
    return Plan(
        name, file.description, paper.source, folder, by_seed(first_runs), searches, warnings
    )


def by_seed(rows: Sequence[Sequence[PlannedRun]]) -> list[PlannedRun]:
    """Every row's first seed, then every row's second: half a sweep is then a whole table."""
    placed = [(place, run) for row in rows for place, run in enumerate(row)]
    return [run for _, run in sorted(placed, key=lambda pair: pair[0])]


def _as_begun(point: Point, stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> Spec:
    """The stored settings, but for those that vary within a row and those that the caller gives."""
    free = {"run.seed", "data.validation", *EXECUTION_KEYS, *overrides} - {"method.name"}
    settings = {key: value for key, value in stored.items() if key not in free}
    return Spec.resolve(
        settings | {key: point.settings[key] for key in free & point.settings.keys()}
    )


def _with_method_layers(file: SettingsFile, settings: Mapping[str, Any]) -> SettingsFile:
    layers = list(file.layers)
    for key, value in settings.items():
        method, _, setting = key.partition(".")
        layers.append((get_method(method).name, {setting: value}))
    return replace(file, layers=layers)


def _seeded(run: PlannedRun, seeds: Sequence[int]) -> list[PlannedRun]:
    spec = run.spec
    return [
        replace(
            run,
            folder=f"{run.folder}-seed{seed}",
            spec=replace(spec, run=spec.run.model_copy(update={"seed": seed})),
        )
        for seed in seeds or [spec.run.seed]
    ]


def _refuse_twins(points: Sequence[Point], specs: Sequence[Spec]) -> None:
    """Equal rows are a mistake, such as a --set that undoes what the rows vary."""
    first_with: dict[str, Point] = {}
    for point, spec in zip(points, specs, strict=True):
        first = first_with.setdefault(json.dumps([point.competes, spec.to_dict()]), point)
        if first is not point and not (point.competes and first.row != point.row):
            raise InputError(
                f"The rows {first.label!r} and {point.label!r} have the same settings. "
                "Change one, or pick rows with sweep.only. A grid and --set replace a row's values."
            )


def _stems(labels: Iterable[str]) -> list[str]:
    """A folder name for each label, distinct also on a disk that ignores case."""
    stems: dict[str, str] = {}
    for label in labels:
        stem = _slug(label)
        if stem.casefold() in stems:
            stem = f"{stem}-{_digest(label)}"
        if stem.casefold() in stems:
            raise InputError(f"Too many rows are named {label!r}. Rename them.")
        stems[stem.casefold()] = stem
    return list(stems.values())


def _slug(text: str) -> str:
    slug = re.sub(r"[^\w.=+]+", "-", unicodedata.normalize("NFC", text)).strip("-.")
    short = slug.encode()[:_LONGEST_NAME].decode(errors="ignore")
    return slug if slug and slug == short else f"{short or 'row'}-{_digest(text)}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]
