"""Differences from a baseline, paired by seed, so that the luck of a stream cancels."""

import math
from typing import NamedTuple

from everlearn.core.errors import InputError, unknown_name
from everlearn.reports.comparison import Comparison, Row, summarise

PAIRED = ("acc", "fm", "anytime_acc")


class Difference(NamedTuple):
    mean: float
    pairs: int
    low: float | None = None
    high: float | None = None
    """With `low`, the 95% interval from Student's t. It needs two pairs."""


def choose_baseline(comparison: Comparison, name: str) -> None:
    """In each protocol, the row with this label, or else the one row of this method."""
    for protocol in comparison.protocols:
        labelled = [row for row in protocol.rows if row.name == name]
        labelled = labelled or [row for row in protocol.rows if row.plain_name == name]
        rows = labelled or [row for row in protocol.rows if row.runs[0].method == name]
        if len({id(row.runs) for row in rows}) == 1:
            protocol.baseline = rows[0]
        elif rows and protocol.split == "test":  # a search has many rows of each method
            labels = ", ".join(repr(row.name) for row in rows[:6])
            raise InputError(f"{name} has several rows. Give one of their labels: {labels}.")
    if not any(protocol.baseline for protocol in comparison.protocols):
        names = {row.name for protocol in comparison.protocols for row in protocol.rows}
        raise unknown_name("row to compare against", name, names)


def difference(row: Row, baseline: Row, key: str) -> Difference | None:
    theirs = {run.replicate: run.value(key) for run in baseline.runs}
    pairs = ((run.value(key), theirs.get(run.replicate)) for run in row.runs)
    stat = summarise(None if a is None or b is None else a - b for a, b in pairs)
    if stat is None or stat.seeds is None:
        return None
    if stat.std is None:
        return Difference(stat.mean, stat.seeds)
    from scipy.special import stdtrit

    margin = float(stdtrit(stat.seeds - 1, 0.975)) * stat.std / math.sqrt(stat.seeds)
    return Difference(stat.mean, stat.seeds, stat.mean - margin, stat.mean + margin)
