"""What a paper published for each row of a sweep, and how our runs differ from the paper's."""

from dataclasses import dataclass
from typing import Self

from everlearn.experiments.settings_file import SettingsFile, load_settings, preset_path
from everlearn.experiments.spec import Spec
from everlearn.sweeps.departures import left_to_tuning, standing_departures
from everlearn.sweeps.points import Point, list_points, shown
from everlearn.sweeps.table import SweepTable


@dataclass(frozen=True)
class Paper:
    ours: SweepTable
    theirs: SweepTable
    file: SettingsFile | None
    """Holds the paper's settings. None if the sweep follows no paper."""
    rows: dict[str, Point]

    @classmethod
    def of(cls, file: SettingsFile, table: SweepTable) -> Self:
        if table.paper is None and not table.published:
            return cls(table, table, None, {})
        # A file with figures of its own is taken to have their settings, as it is written.
        if table.paper is not None:
            file = load_settings(preset_path(table.paper))
        theirs = SweepTable.read(file.sweep, {})
        plain = theirs.model_copy(update={"grid": {}, "choose": {}, "only": ()})
        rows = {point.row: point for point in list_points(file, plain, {})}
        return cls(table, theirs, file, rows)

    @property
    def source(self) -> str | None:
        return self.ours.source or self.theirs.source

    def figures(self, row: str) -> dict[str, list[float | None]] | None:
        figures = self.ours.published.get(row) or self.theirs.published.get(row)
        return {name: list(figure) for name, figure in figures.items()} if figures else None

    def departures(self, point: Point, spec: Spec) -> list[str]:
        stated = [*self.ours.departures, *point.departures]
        if self.file is None:
            return stated
        method = {"data.source": spec.data.source, "method.name": spec.learner.name}
        if row := self.rows.get(point.row):
            settings, stated = row.settings, [*stated, *self.theirs.departures, *row.departures]
        else:
            settings = self.file.settings({"method.name": spec.learner.name})
            settings = _known_to(spec, settings)
        ours, theirs = spec.identity(), Spec.resolve(method | settings).identity()
        tuned = left_to_tuning(self.ours.paper or "")
        differing = [
            f"{key}={shown(value)} (paper's preset: {shown(theirs[key])})"
            for key, value in ours.items()
            if value != theirs.get(key, value) and _is_compared(key) and key not in tuned
        ]
        standing = standing_departures(self.ours.paper or "", theirs["data.source"], ours)
        return list(dict.fromkeys([*differing, *stated, *standing]))


def _known_to(spec: Spec, settings: dict[str, object]) -> dict[str, object]:
    known = spec.identity()
    return {key: value for key, value in settings.items() if key in known}


def _is_compared(key: str) -> bool:
    """A preset cannot name the paper's split lists, so there it is their absence that departs."""
    return key == "run.precision" or not key.startswith(("run.", "data.strict", "data.split_lists"))
