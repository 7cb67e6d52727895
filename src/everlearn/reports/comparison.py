"""Which runs may be compared, and which may be averaged.

Runs under one protocol (data, evaluation split and scenario) share a leaderboard. Runs that also
agree in every other setting but the seed and the execution keys share a row.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, NamedTuple

from everlearn.experiments.keys import EXECUTION_KEYS
from everlearn.experiments.migrations import upgrade_label
from everlearn.methods.papers import method_departures
from everlearn.reports.runs import ORDER_KEYS, Found, Run, SweepIndex

PRETRAINED = "†"
_WEIGHTS = "encoder.sha256"
_FINGERPRINT = "data.fingerprint"
_CODE = "method.code"
_GIVEN = "given"


class Stat(NamedTuple):
    mean: float
    std: float | None
    """The sample standard deviation. None for one value."""
    seeds: int | None = None


def summarise(values: Iterable[float | None]) -> Stat | None:
    defined = [value for value in values if value is not None]
    if not defined:
        return None
    return Stat(fmean(defined), stdev(defined) if len(defined) > 1 else None, len(defined))


@dataclass
class Row:
    name: str
    settings: dict[str, Any]
    runs: list[Run] = field(default_factory=list)
    """One for each seed, lowest first."""
    rank: int = 0
    published: dict[str, Stat] = field(default_factory=dict)
    source: str | None = None
    departures: list[str] = field(default_factory=list)
    plain_name: str = ""
    """The name without the values that a search chose."""

    @property
    def encoder(self) -> str | None:
        return self.runs[0].encoder_name

    @property
    def label(self) -> str:
        return f"{self.name} {PRETRAINED}" if self.encoder else self.name

    def stat(self, key: str) -> Stat | None:
        """A metric or a cost, over the seeds."""
        return summarise(run.value(key) for run in self.runs)


@dataclass
class Protocol:
    settings: dict[str, Any]
    rows: list[Row] = field(default_factory=list)
    """Best first."""
    title: str = ""
    baseline: Row | None = None
    """The row that the others are compared against."""
    per_seed: bool = False
    columns: tuple[str, ...] = ()
    """The keys of the columns that the reader chose, if any."""
    advises: bool = True
    """Whether notes may tell the reader what to set."""

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def split(self) -> str:
        return str(self.settings["data.evaluated_on"])

    @property
    def first_scored_task(self) -> int:
        return 1 if self.settings.get("scenario.pretrain_epochs") else 0

    def seed_label(self, run: Run) -> str:
        """The seed, and which of the given orders if there are several."""
        orders = sorted({other.replicate[1:] for other in self.runs})
        return run.seed + f", order {orders.index(run.replicate[1:]) + 1}" * (len(orders) > 1)

    def class_orders(self) -> dict[str, list[list[str]]]:
        """Each task's class names. Under "" if all seeds agree, else by seed."""
        runs = sorted(self.runs, key=_seed_order)
        by_seed = {f"Seed {self.seed_label(run)}": run.task_names for run in runs}
        first = self.runs[0].task_names
        return {"": first} if all(tasks == first for tasks in by_seed.values()) else by_seed


@dataclass
class Comparison:
    protocols: list[Protocol]
    sweeps: list[SweepIndex]
    warnings: list[str]
    side_by_side: bool = False

    @property
    def title(self) -> str:
        return ", ".join(dict.fromkeys(s.name for s in self.sweeps if s.name)) or "Results"


def compare(found: Found) -> Comparison:
    planned = {folder: place for place, folder in enumerate(found.entries)}
    runs = sorted(found.runs, key=lambda run: planned.get(run.folder, len(planned)))
    protocols, repeats = [], []
    for together in _grouped(runs, [_protocol_settings(run) for run in runs]):
        protocol = Protocol(_protocol_settings(together[0]))
        for key in protocol.settings.keys() & ORDER_KEYS:
            if all(run.settings.get(key) == together[0].settings[key] for run in together):
                protocol.settings[key] = together[0].settings[key]
        for alike in _grouped(together, [_row_settings(run) for run in together]):
            by_seed: dict[tuple[str, ...], Run] = {}
            repeats += [run for run in alike if by_seed.setdefault(run.replicate, run) is not run]
            protocol.rows += _rows(sorted(by_seed.values(), key=_seed_order), alike, found)
        _name_and_rank(protocol.rows)
        protocols.append(protocol)
    protocols.sort(key=lambda one: min(found.places.get(run.folder, 0) for run in one.runs))
    protocols.sort(key=lambda protocol: protocol.split != "test")
    titles = [_title(protocol) for protocol in protocols]
    told_apart = _told_apart(titles, [protocol.settings for protocol in protocols])
    for protocol, title in zip(protocols, told_apart, strict=True):
        protocol.title = title
    warnings = list(found.warnings)
    if repeats:
        warnings.append(
            f"Counted once: {len(repeats)} with the settings and seed of another run, "
            f"such as {repeats[0].folder.name}."
        )
    return Comparison(protocols, found.sweeps, warnings)


def setting_text(value: Any) -> str:
    """A value as `--set` takes it."""
    if value is None:
        return "none"
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _protocol_settings(run: Run) -> dict[str, Any]:
    settings = {key: value for key, value in run.settings.items() if _is_protocol(key)}
    settings["scenario.tasks"] = len(run.tasks)
    settings["data.size"] = run.data.get("image_size", settings.get("data.size"))
    # Lists of classes are pooled, like the orders that seeds draw.
    settings |= {key: _GIVEN for key in ORDER_KEYS if isinstance(settings.get(key), list)}
    split = "validation" if settings.get("data.validation") else "test"
    settings["data.evaluated_on"] = run.data.get("evaluated_on", split)
    if fingerprint := run.data.get("fingerprint"):
        # The fingerprint covers the pixels and labels, so where the files lay does not matter.
        settings["data.source"] = _last_name(settings.get("data.source"))
        settings[_FINGERPRINT] = str(fingerprint)[:12]
    return settings


def _row_settings(run: Run) -> dict[str, Any]:
    settings = {
        key: value
        for key, value in run.settings.items()
        if not _is_protocol(key) and key not in ("run.seed", *EXECUTION_KEYS)
    }
    if digest := (run.encoder or {}).get("sha256"):
        settings[_WEIGHTS] = str(digest)[:12]
    if run.code:
        settings[_CODE] = run.code[-8:]
    return settings


def _is_protocol(key: str) -> bool:
    return key.startswith(("data.", "scenario.", "budget.flops_per_image"))


def _last_name(path: Any) -> str:
    return re.split(r"[/\\]", str(path).rstrip("/\\"))[-1]


def _seed_order(run: Run) -> tuple[int, tuple[str, ...]]:
    return len(run.seed), run.replicate


def _grouped(runs: Sequence[Run], keys: Sequence[Mapping[str, Any]]) -> list[list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run, key in zip(runs, keys, strict=True):
        # An unset setting equals one that an earlier version did not have.
        given = {name: value for name, value in key.items() if value is not None}
        groups.setdefault(json.dumps(given, sort_keys=True), []).append(run)
    return list(groups.values())


def _rows(seeds: list[Run], alike: list[Run], found: Found) -> list[Row]:
    """One row, unless sweeps list these settings under several labels or in several tables."""
    settings = _row_settings(seeds[0])
    rows: dict[tuple[str, str | None], Row] = {}
    for sweep, entry in (pair for run in alike for pair in found.entries.get(run.folder, [])):
        published = {key: Stat(*pair) for key, pair in (entry.published or {}).items() if pair}
        source = sweep.source if published else None
        label = re.sub(r" (class|domain)_order=\[.*?\]", "", entry.label)  # those are pooled
        label = upgrade_label(label, seeds[0].method)
        row = Row(label, settings, seeds, published=published, source=source)
        row.plain_name = upgrade_label(entry.search or label, seeds[0].method)
        row = rows.setdefault((label, source), row)
        row.departures = list(dict.fromkeys([*row.departures, *entry.departures]))
    listed = list(rows.values()) or [Row(seeds[0].method, settings, seeds)]
    for row in listed:
        row.departures += method_departures(settings)
    return listed


def _name_and_rank(rows: list[Row]) -> None:
    names = _told_apart([row.name for row in rows], [row.settings for row in rows])
    for row, name in zip(rows, names, strict=True):
        if name != row.name or not row.plain_name:
            row.plain_name = name
        row.name = name
    rows.sort(key=lambda row: -acc.mean if (acc := row.stat("acc")) else float("inf"))
    for rank, row in enumerate(rows, 1):
        row.rank = rank


def _title(protocol: Protocol) -> str:
    settings = protocol.settings
    tasks, epochs = settings["scenario.tasks"], settings.get("scenario.epochs", 1)
    parts = [
        _last_name(settings.get("data.source", "data")),
        settings.get("scenario.name"),
        f"{tasks} task{'s' * (tasks != 1)}",
        epochs != 1 and f"{epochs} epochs",
        isinstance(flops := settings.get("budget.flops_per_image"), float)
        and f"{flops:.3g} FLOPs an image",
        protocol.split != "test" and f"on {protocol.split} images",
    ]
    return ", ".join(str(part) for part in parts if part)


def _told_apart(names: Sequence[str], settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each name, followed by the settings that tell it from its namesakes."""
    result = list(names)
    for name in set(names):
        members = [index for index, other in enumerate(names) if other == name]
        keys = dict.fromkeys(key for index in members for key in settings[index])
        values = {key: [setting_text(settings[at].get(key)) for at in members] for key in keys}
        varying = [key for key in keys if len(set(values[key])) > 1]
        readable = [key for key in varying if key not in (_WEIGHTS, _FINGERPRINT, _CODE)]
        if len(set(zip(*(values[key] for key in readable), strict=True))) == len(members):
            varying = readable  # a digest is named only when nothing else would do
        usual = {key: Counter(values[key]).most_common(1)[0][0] for key in varying}
        for place, index in enumerate(members):
            # Of many varying settings, each row names only those where it stands out. One that
            # never does names them all, as a bare name would pass for the method's defaults.
            keys_shown = [k for k in varying if len(varying) <= 2 or values[k][place] != usual[k]]
            if shown := [f"{_short(key)}={values[key][place]}" for key in keys_shown or varying]:
                result[index] = f"{name} ({', '.join(shown)})"
    return result


def _short(key: str) -> str:
    return key.removeprefix("method.").removeprefix("model.")
