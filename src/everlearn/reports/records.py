"""A report as flat records, for `everlearn.report` and CSV."""

import csv
import io
import json
from dataclasses import replace
from typing import Any

from everlearn.core.text import printable, spreadsheet_text
from everlearn.experiments.metrics import mean
from everlearn.reports.comparison import Comparison, Protocol, Row, Stat
from everlearn.reports.paired import PAIRED, difference
from everlearn.reports.tables import COLUMNS, PUBLISHED_ONLY

# Later columns go last, so that a reader who counts columns still finds the earlier ones.
_LATER = (
    "avg_acc",
    "overall_acc",
    "stored_images",
    "trainable_parameters",
    "skipped_images",
    "test_then_train_acc",
)
_MEASURES = (
    *(key for key in COLUMNS if key not in _LATER),
    "train_cpu_seconds",
    "peak_memory_bytes",
)
_PUBLISHED = ("acc", "fm", "la", "parameters", *PUBLISHED_ONLY)


def records(comparison: Comparison) -> list[dict[str, Any]]:
    """One for each row, or with `per_seed` one for each run."""
    paired = any(protocol.baseline for protocol in comparison.protocols)
    found = []
    for protocol in comparison.protocols:
        for row in protocol.rows:
            alone = [replace(row, runs=[run]) for run in row.runs]
            for part in alone if protocol.per_seed else [row]:
                record = _record(protocol, part)
                if protocol.per_seed:
                    record |= {"seed": int(part.runs[0].seed), "folder": str(part.runs[0].folder)}
                found.append(record | _differences(part, protocol.baseline) if paired else record)
    return found


def to_csv(comparison: Comparison) -> str:
    rows = records(comparison)
    if keys := comparison.protocols[0].columns:
        wanted = ["protocol", "evaluated_on", "label", "seed"]
        wanted += [name for key in keys for name in (key, f"{key}_std")]
        wanted += [name for name in rows[0] if name == "against" or "_diff" in name]
        rows = [{name: row[name] for name in wanted if name in row} for row in rows]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows([_cell(value) for value in row.values()] for row in rows)
    return "\ufeff" + text.getvalue()  # without this mark, Excel does not read it as UTF-8


def _record(protocol: Protocol, row: Row) -> dict[str, Any]:
    stats: dict[str, Stat | None] = {key: row.stat(key) for key in _MEASURES}
    stats |= {f"published_{key}": row.published.get(key) for key in _PUBLISHED}
    classes = dict.fromkeys(name for run in row.runs for name in run.class_accuracy)
    return {
        "protocol": protocol.title,
        "evaluated_on": protocol.split,
        "rank": row.rank,
        "label": row.name,
        "method": row.runs[0].method,
        "encoder": row.encoder,
        "seeds": len(row.runs),
        **_numbers(stats),
        "published_source": row.source,
        "departures": row.departures,
        "tasks": row.runs[0].tasks,
        "settings": protocol.settings | row.settings,
        **_numbers({key: row.stat(key) for key in _LATER}),
        "class_accuracy": {
            name: mean(run.class_accuracy.get(name) for run in row.runs) for name in classes
        },
    }


def _numbers(stats: dict[str, Stat | None]) -> dict[str, float | None]:
    numbers: dict[str, float | None] = {}
    for key, stat in stats.items():
        numbers[key], numbers[f"{key}_std"] = (stat.mean, stat.std) if stat else (None, None)
    return numbers


def _differences(row: Row, baseline: Row | None) -> dict[str, Any]:
    values: dict[str, Any] = {"against": baseline and baseline.name}
    for key in PAIRED:
        found = baseline and difference(row, baseline, key)
        names = (f"{key}_diff", f"{key}_diff_pairs", f"{key}_diff_low", f"{key}_diff_high")
        values |= dict(zip(names, found or (None, 0, None, None), strict=True))
    return values


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return spreadsheet_text(printable(value)) if isinstance(value, str) else value
