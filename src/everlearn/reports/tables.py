"""What a report says about one protocol, as plain text that each format then escapes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from everlearn.core.errors import unknown_name
from everlearn.reports import routing
from everlearn.reports.comparison import PRETRAINED, Protocol, Row, Stat, summarise
from everlearn.reports.paired import PAIRED, difference

MISSING = "-"
LEADERBOARD = "Leaderboard"
_PAPER = "published_"
_EQUAL_MEMORY = 0.95  # a budget that is divided between tasks or classes leaves a remainder
_HIDE_THE_TASK = ("class-incremental", "task-free")


def metric_prefix(value: float, unit: str = "") -> str:
    """Three significant digits, as in `30.9 G`."""
    value = float(f"{value:.3g}")
    for prefix in ("", "k", "M", "G", "T", "P", "E"):  # noqa: B007
        if abs(value) < 1000:
            break
        value /= 1000
    return f"{value:.3g} {prefix}{unit}".strip()


def percent(stat: Stat | None) -> str:
    if stat is None:
        return MISSING
    return f"{stat.mean:z.2f}" + ("" if stat.std is None else f" ± {stat.std:.2f}")


def _bytes(size: float) -> str:
    return metric_prefix(size, "B")


class Column(NamedTuple):
    title: str
    meaning: str = ""
    cost: Callable[[float], str] | None = None
    """How a cost's mean is written. A metric is written as mean ± standard deviation."""
    lower_is_better: bool = False
    group: str = ""
    """A heading that it shares with its neighbours."""


COLUMNS = {
    "acc": Column("ACC", "final accuracy, averaged over tasks"),
    "fm": Column("FM", "forgetting, from each task's best to its last", lower_is_better=True),
    "la": Column("LA", "accuracy on each task just after learning it"),
    "bwt": Column("BWT", "backward transfer"),
    "task_acc": Column("Task given", "ACC when only the image's own task's classes compete"),
    "anytime_acc": Column("Anytime", "accuracy averaged along the stream"),
    "min_acc": Column("Lowest", "the worst case, without the last task"),
    "worst_case_acc": Column("Worst case", "each task's lowest accuracy since it was learned"),
    "test_then_train_acc": Column("Test-then-train", "accuracy on each batch before learning it"),
    "avg_acc": Column("Average", "accuracy on all classes so far, averaged over the tasks' ends"),
    "overall_acc": Column("Overall", "final accuracy, averaged over images"),
    "stored_images": Column("Images", "the most stored at once", "{:,.0f}".format, True),
    "train_flops": Column("FLOPs", "training compute", metric_prefix, True),
    "state_bytes": Column("State", "weights and memory", _bytes, True),
    "train_seconds": Column("Seconds", "training time", lambda time: f"{time:,.1f}", True),
    "parameters": Column("Parameters", "trained and frozen", metric_prefix, True),
    "trainable_parameters": Column("Trained", "trainable parameters", metric_prefix, True),
    "skipped_images": Column(
        "Skipped", "images lost to the compute budget", "{:,.0f}".format, True
    ),
}
# Figures that papers give and a run does not record.
PUBLISHED_ONLY = {
    "flops_per_update": Column("FLOPs an update", cost=metric_prefix),
    "memory_bytes": Column("memory", cost=_bytes),
}
COSTS = ("stored_images", "skipped_images", "train_flops", "state_bytes", "train_seconds")
ALONG_THE_STREAM = ("anytime_acc", "worst_case_acc", "test_then_train_acc")
BRIEF = ("acc", "fm", "la", *ALONG_THE_STREAM, "overall_acc", *COSTS)
FULL = tuple(key for key in COLUMNS if key != "min_acc")


class Cell(NamedTuple):
    text: str
    value: float | None = None
    """For sorting."""
    best: bool = False


@dataclass(frozen=True)
class Table:
    """The first column names the row, and the others hold numbers."""

    title: str
    columns: list[Column]
    rows: list[tuple[Row, list[Cell]]]
    notes: list[str]

    @property
    def header(self) -> list[str]:
        return [f"{column.group} {column.title}".strip() for column in self.columns]


def chosen_columns(columns: str | Sequence[str]) -> tuple[str, ...]:
    """From a list of keys, or from text with commas between them."""
    words = columns.split(",") if isinstance(columns, str) else columns
    keys = tuple(dict.fromkeys(word.strip().lower() for word in words if word.strip()))
    known = ["seeds", *COLUMNS, *(_PAPER + key for key in ("acc", "fm", "la", "parameters"))]
    for key in keys:
        if key not in known:
            raise unknown_name("column", key, known)
    return keys


def protocol_tables(protocol: Protocol, keys: Sequence[str] = BRIEF) -> list[Table]:
    """The leaderboard, any paired differences and single runs, then each published source."""
    keys = protocol.columns or ("seeds", *worth_showing(protocol, keys))
    tables = [leaderboard(protocol, keys)]
    if protocol.baseline and len(protocol.rows) > 1:
        tables.append(_against(protocol, protocol.baseline))
    if protocol.per_seed:
        tables.append(_per_seed(protocol, [key for key in keys if key in COLUMNS]))
    if protocol.columns:  # whoever chooses the columns wants no table that they did not ask for
        return tables
    sources = dict.fromkeys(row.source for row in protocol.rows if row.published)
    tables += routing_tables(protocol)
    return [*tables, *(_published(protocol, source) for source in sources)]


def routing_tables(protocol: Protocol) -> list[Table]:
    """One table, or none if no run has routing diagnostics."""
    columns = [Column("Method"), *(Column(*column[:2]) for column in routing.COLUMNS.values())]
    found = [(row, [Cell(*mean) for mean in routing.means(row)]) for row in protocol.rows]
    rows = [(row, [Cell(row.label), *cells]) for row, cells in found if cells]
    return [Table("Routing diagnostics", columns, rows, routing.notes(protocol))] if rows else []


def leaderboard(protocol: Protocol, keys: Sequence[str]) -> Table:
    rows = protocol.rows
    most = max(len(row.runs) for row in rows)
    columns, cells = [Column("Method")], [[Cell(row.label) for row in rows]]
    for key in keys:
        if key == "seeds":
            columns.append(Column("Seeds"))
            cells.append([Cell(str(len(row.runs)), len(row.runs)) for row in rows])
        elif key.startswith(_PAPER):
            key = key.removeprefix(_PAPER)
            columns.append(COLUMNS[key]._replace(title=f"Paper {COLUMNS[key].title}", meaning=""))
            cells.append([_cell(COLUMNS[key], row.published.get(key)) for row in rows])
        else:
            column = COLUMNS[key]
            if key == "acc" and protocol.settings.get("scenario.name") == "si-blurry":
                column = column._replace(meaning=COLUMNS["overall_acc"].meaning)
            columns.append(column)
            stated = [len(row.runs) if "seeds" in keys else most for row in rows]
            cells.append(_cells(column, [row.stat(key) for row in rows], stated))
    notes = [_legend(columns, most, "seeds" in keys), *_caveats(protocol)]
    if any(key.startswith(_PAPER) for key in keys):
        sources = dict.fromkeys(row.source for row in rows if row.source)
        notes += [f"Paper: {source}." for source in sources]
    lines = [(row, line) for row, *line in zip(rows, *cells, strict=True)]
    return Table(LEADERBOARD, columns, lines, notes)


def _legend(columns: Sequence[Column], seeds: int, has_seeds_column: bool) -> str:
    if seeds > 1:
        count = "" if has_seeds_column else f"{seeds} "
        opening = f"Percent, mean ± standard deviation over {count}seeds."
    else:
        opening = "Percent." if has_seeds_column else "Percent, from one seed."
    meanings = "; ".join(f"{one.title}: {one.meaning}" for one in columns if one.meaning)
    return f"{opening} {meanings}." if meanings else opening


def _caveats(protocol: Protocol) -> Iterator[str]:
    """What makes the rows unlike each other."""
    rows = protocol.rows
    if encoders := dict.fromkeys(row.encoder for row in rows if row.encoder):
        yield f"{PRETRAINED} Uses a pre-trained encoder: {', '.join(encoders)}."
    stored = [stat.mean for row in rows if (stat := row.stat("stored_images")) and stat.mean]
    if stored and min(stored) < _EQUAL_MEMORY * max(stored):
        budgeted = all(row.settings.get("budget.images") is not None for row in rows)
        advises = protocol.advises and not budgeted
        advice = " To make it equal, set budget.images." if advises else ""
        yield (
            f"Memory is unequal: the replay methods store from {min(stored):,.0f} to "
            f"{max(stored):,.0f} images.{advice}"
        )
    replayers: dict[str, list[str]] = {}
    for row in rows:
        if size := row.settings.get("method.replay_size"):
            replayers.setdefault(str(size), []).append(row.name)
    if len(replayers) > 1:
        sizes = "; ".join(f"{size} for {', '.join(names)}" for size, names in replayers.items())
        yield f"Replay is unequal. Images in each draw from memory: {sizes}."


def describe(protocol: Protocol) -> str:
    run, settings = protocol.runs[0], protocol.settings
    train, held = run.data.get("train_images"), run.data.get("evaluation_images")
    size, batch = settings.get("data.size"), settings.get("scenario.batch_size")
    facts = [
        f"{len(run.class_names)} classes",
        isinstance(train, int) and f"{train:,} training images",
        isinstance(held, int) and f"{held:,} {protocol.split} images",
        size and f"{size}×{size} pixels",
        batch and f"batches of {batch}",
    ]
    text = ", ".join(fact for fact in facts if fact) + "."
    if protocol.first_scored_task:
        text += " Task 1 was pre-trained on, and is left out of the averages."
    return text


def departures(protocol: Protocol) -> list[str]:
    """Each departure once, after the rows it applies to unless that is all of them."""
    names: dict[str, list[str]] = {}
    for row in protocol.rows:
        for departure in row.departures:
            names.setdefault(departure, []).append(row.name)
    return [
        departure if len(rows) == len(protocol.rows) else f"{', '.join(rows)}: {departure}"
        for departure, rows in sorted(names.items(), key=lambda pair: -len(pair[1]))
    ]


def departures_note(sentences: Sequence[str]) -> str:
    return "Departures: " + " ".join(sentence.removesuffix(".") + "." for sentence in sentences)


def worth_showing(protocol: Protocol, keys: Sequence[str]) -> list[str]:
    def says_something(key: str) -> bool:
        values = [(run.value(key), run.value("acc") or 0) for run in protocol.runs]
        if key == "overall_acc":  # with tasks of equal size it repeats ACC
            return any(value is not None and abs(value - acc) >= 1 for value, acc in values)
        if key == "task_acc" and protocol.settings.get("scenario.name") not in _HIDE_THE_TASK:
            return False
        return any(value if key.endswith("_images") else value is not None for value, _ in values)

    return [key for key in keys if key in ("acc", "fm", "la") or says_something(key)]


def _against(protocol: Protocol, baseline: Row) -> Table:
    chosen = [key for key in protocol.columns if key in COLUMNS and not COLUMNS[key].cost]
    keys = chosen or worth_showing(protocol, PAIRED)
    columns = [Column("Method"), Column("Pairs", "seeds that both rows have")]
    for column in (COLUMNS[key] for key in keys):
        columns += [column._replace(title=f"{column.title} difference"), Column("Interval")]
    lines = []
    for row in (row for row in protocol.rows if row.runs is not baseline.runs):
        found = [difference(row, baseline, key) for key in keys]
        pairs = max((one.pairs for one in found if one), default=0)
        cells = [Cell(row.label), Cell(str(pairs), pairs)]
        for one in found:
            cells.append(Cell(f"{one.mean:+z.2f}", one.mean) if one else Cell(MISSING))
            known = one and one.low is not None
            cells.append(Cell(f"{one.low:+z.2f} to {one.high:+z.2f}" if one and known else MISSING))
        lines.append((row, cells))
    note = (
        f"Percentage points above {baseline.name}, over the seeds that both have, with 95% "
        "confidence intervals (paired t). Where an interval includes 0, these runs do not show a "
        "difference. No correction is made for the number of comparisons."
    )
    return Table(f"Against {baseline.name}", columns, lines, [note])


def _per_seed(protocol: Protocol, shown: Sequence[str]) -> Table:
    lines = []
    for row in protocol.rows:
        for run in row.runs:
            cells = [_cell(COLUMNS[key], summarise([run.value(key)])) for key in shown]
            lines.append((row, [Cell(row.label), Cell(protocol.seed_label(run)), *cells]))
    columns = [Column("Method"), Column("Seed"), *(COLUMNS[key] for key in shown)]
    return Table("Each seed", columns, lines, [])


def _cell(column: Column, stat: Stat | None) -> Cell:
    # A method that counts no FLOPs reports 0, which is not a measurement.
    if stat is None or (column.title == "FLOPs" and not stat.mean):
        return Cell(MISSING)
    return Cell(column.cost(stat.mean) if column.cost else percent(stat), stat.mean)


def _cells(column: Column, stats: Sequence[Stat | None], stated: Sequence[int]) -> list[Cell]:
    """A metric's best value is marked, and so is a mean over fewer seeds than were `stated`."""
    means = [stat.mean for stat in stats if stat and not column.cost]
    best = (min if column.lower_is_better else max)(means) if len(means) > 1 else None
    cells = []
    for stat, seeds in zip(stats, stated, strict=True):
        text, mean, _ = _cell(column, stat)
        fewer = f" (n={stat.seeds})" if stat and stat.seeds != seeds else ""
        cells.append(Cell(text + fewer, mean, best is not None and mean == best))
    return cells


def _published(protocol: Protocol, source: str | None) -> Table:
    rows = [row for row in protocol.rows if row.published and row.source == source]
    columns, cells = [Column("Method")], [[Cell(row.label) for row in rows]]
    for key, column in (COLUMNS | PUBLISHED_ONLY).items():
        theirs = [row.published.get(key) for row in rows]
        if any(theirs) and key in COLUMNS:
            columns.append(column)
            cells.append([_cell(column, row.stat(key)) for row in rows])
        if any(theirs):
            columns.append(column._replace(title=f"Paper {column.title}"))
            cells.append([_cell(column, stat) for stat in theirs])
    lines = [(row, line) for row, *line in zip(rows, *cells, strict=True)]
    return Table(f"Ours beside {source or 'the published figures'}", columns, lines, [])
