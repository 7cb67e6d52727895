"""Rows times grids: every combination of settings that a sweep asks for."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from everlearn.core.errors import InputError
from everlearn.experiments.settings_file import SettingsFile
from everlearn.experiments.spec import DEFAULT_METHOD, Spec
from everlearn.methods.registry import get_method
from everlearn.nn.config import NEEDS
from everlearn.sweeps.table import MOST_RUNS, Grid, SweepTable, as_grid, under


@dataclass(frozen=True)
class Point:
    row: str
    settings: dict[str, Any]
    own: frozenset[str]
    """The keys that the row itself sets."""
    varied: tuple[str, ...]
    chosen: tuple[str, ...]
    departures: tuple[str, ...]
    skipped: frozenset[str] = frozenset()
    """The sweep's settings that this point has no use for."""

    @property
    def search(self) -> str:
        """Points that share this compete on validation data."""
        return self._label(self.varied)

    @property
    def label(self) -> str:
        return self._label(self.varied + self.chosen)

    @property
    def choice(self) -> dict[str, Any]:
        return {key: self.settings[key] for key in self.chosen if key in self.settings}

    @property
    def competes(self) -> bool:
        return bool(self.choice)

    def spec(self) -> Spec:
        try:
            return Spec.resolve(self.settings)
        except InputError as error:
            raise InputError(f"In the row {self.label!r}: {error}") from None

    def _label(self, keys: tuple[str, ...]) -> str:
        words = [
            f"{_short(key)}={shown(self.settings[key])}" for key in keys if key in self.settings
        ]
        return " ".join([self.row, *words])


def list_points(file: SettingsFile, table: SweepTable, overrides: Mapping[str, Any]) -> list[Point]:
    """Later wins: the file, the row, the grid or choice, the overrides."""
    method = _method(file.settings(overrides))
    rows = table.all_rows() or {method: {}}
    table.require_rows(list(rows))
    points: list[Point] = []
    for name, row in rows.items():
        given = dict(overrides)
        if "method.name" in row:
            given.pop("method.name", None)
        points += _row_points(name, row, file, table, given, MOST_RUNS - len(points))
    wanted = [point for point in _fitted(points) if point.row in (table.only or rows)]
    if "method.name" in overrides:  # picks that method's rows, and does not make all rows alike
        wanted = [point for point in wanted if _method(point.settings) == method]
    if not wanted:
        raise InputError(f"No row of this sweep runs the method {method!r}.")
    return wanted


def with_earlier_trials(
    points: list[Point], trials: Mapping[str, list[dict[str, Any]]]
) -> list[Point]:
    """Values that were tried before go on competing, so a search only ever widens."""
    widened: dict[tuple[str, str], Point] = {}
    for point in points:
        for choice in trials.get(point.search, ()):
            if choice.keys() == point.choice.keys():
                earlier = replace(point, settings=point.settings | choice)
                widened.setdefault((point.row, earlier.label), earlier)
        widened.setdefault((point.row, point.label), point)
    return list(widened.values())


def shown(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or "none"
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def too_many_runs() -> InputError:
    return InputError(f"A sweep may have at most {MOST_RUNS:,} runs. Split it, or list less.")


def _row_points(
    name: str,
    row: dict[str, Any],
    file: SettingsFile,
    table: SweepTable,
    overrides: Mapping[str, Any],
    room: int,
) -> Iterator[Point]:
    def axes(settings: Mapping[str, Any]) -> Grid:
        return as_grid({key: value for key, value in settings.items() if key not in overrides})

    departures = as_grid({"departures": row.pop("departures")}) if "departures" in row else {}
    own_choice = under("choose.", row)
    grid, choice = axes(table.grid), axes(table.choose | own_choice)
    for key in choice:
        if key in grid:
            raise InputError(f"{key} is in both sweep.grid and sweep.choose. Keep one.")
        if key in ("run.seed", "data.seed", "data.validation"):
            raise InputError(f"{key} cannot be chosen: the luckiest value would win.")
    if "run.seed" in row:
        raise InputError(f"The row {name!r} sets run.seed. List the seeds in sweep.seeds.")
    both = grid | choice
    if math.prod(map(len, both.values())) > room:
        raise too_many_runs()
    for values in itertools.product(*both.values()):
        settings = file.settings({**row, **dict(zip(both, values, strict=True)), **overrides})
        notes = tuple(map(str, departures.get("departures", ())))
        yield Point(name, settings, frozenset(row | own_choice), tuple(grid), tuple(choice), notes)


def _fitted(points: list[Point]) -> list[Point]:
    """A setting meant for the whole sweep skips the points that have no use for it.

    One that no point can use stays, to be refused as in a single run.
    """
    useless = [_useless(point.settings) for point in points]
    useful = {
        key
        for point, keys in zip(points, useless, strict=True)
        for key in point.settings.keys() - keys
    }
    fitted: dict[tuple[str, str], Point] = {}
    for point, keys in zip(points, useless, strict=True):
        skipped = (keys & useful) - point.own
        kept = {key: value for key, value in point.settings.items() if key not in skipped}
        point = replace(point, settings=kept, skipped=frozenset(skipped))
        fitted.setdefault((point.row, point.label), point)
    return list(fitted.values())


def _useless(settings: Mapping[str, Any]) -> set[str]:
    learner = get_method(_method(settings))
    known = {f"method.{name}" for name in ("name", *learner.Config.model_fields)}
    useless = {key for key in settings if key.startswith("method.")} - known
    if not learner.takes_backbone:
        useless.add("model.backbone")
    for needed, names in NEEDS.items():
        given = settings.get(f"model.{needed}", learner.model_defaults.get(needed))
        if given in (None, "none") or f"model.{needed}" in useless:
            useless |= {f"model.{name}" for name in names}
    return useless


def _method(settings: Mapping[str, Any]) -> str:
    return str(settings.get("method.name", DEFAULT_METHOD))


def _short(key: str) -> str:
    name = key.partition(".")[2]
    return key if name in ("", "name", "seed") else name
