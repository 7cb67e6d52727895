"""A report as flat records, for `everlearn.report` and CSV."""

import csv
import io
import json
from typing import Any

from everlearn.core.text import printable, spreadsheet_text
from everlearn.reports.comparison import Comparison, Protocol, Row, Stat
from everlearn.reports.tables import COLUMNS, PUBLISHED_ONLY

_MEASURES = (*COLUMNS, "train_cpu_seconds", "peak_memory_bytes")
_PUBLISHED = ("acc", "fm", "la", "parameters", *PUBLISHED_ONLY)


def records(comparison: Comparison) -> list[dict[str, Any]]:
    return [_record(protocol, row) for protocol in comparison.protocols for row in protocol.rows]


def to_csv(comparison: Comparison) -> str:
    rows = records(comparison)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows([_cell(value) for value in row.values()] for row in rows)
    return "\ufeff" + text.getvalue()  # without this mark, Excel does not read it as UTF-8


def _record(protocol: Protocol, row: Row) -> dict[str, Any]:
    stats: dict[str, Stat | None] = {key: row.stat(key) for key in _MEASURES}
    stats |= {f"published_{key}": row.published.get(key) for key in _PUBLISHED}
    numbers: dict[str, float | None] = {}
    for key, stat in stats.items():
        numbers[key], numbers[f"{key}_std"] = (stat.mean, stat.std) if stat else (None, None)
    return {
        "protocol": protocol.title,
        "evaluated_on": protocol.split,
        "rank": row.rank,
        "label": row.name,
        "method": row.runs[0].method,
        "encoder": row.encoder,
        "seeds": len(row.runs),
        **numbers,
        "published_source": row.source,
        "departures": row.departures,
        "tasks": row.runs[0].tasks,
        "settings": protocol.settings | row.settings,
    }


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return spreadsheet_text(printable(value)) if isinstance(value, str) else value
