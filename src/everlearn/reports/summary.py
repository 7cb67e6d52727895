"""The tables that end a run, a sweep and a report."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from everlearn.experiments.results import Results
from everlearn.reports import tables
from everlearn.reports.comparison import Comparison, compare, summarise
from everlearn.reports.publication import side_by_side
from everlearn.reports.runs import Found, Run
from everlearn.reports.terminal import columns_that_fit, print_table, print_text


def print_run(results: Results) -> None:
    run = Run.of(results, Path("results.json"))
    protocol = compare(Found([run])).protocols[0]
    print_text(protocol.title, bold=True)
    rows = []
    for task, names in enumerate(run.task_names):
        scores = (run.accuracy_matrix[task][task], run.accuracy_matrix[-1][task])
        classes = textwrap.shorten(", ".join(names), 60, placeholder=" …")
        rows.append([str(task + 1), classes, *(tables.percent(summarise([s])) for s in scores)])
    print_table(
        ["Task", "Domain" if run.domains else "Classes", "Just learned", "At the end"],
        rows,
        numbers_from=2,
    )
    print()
    main = tables.worth_showing(protocol, ("acc", "fm", "la", "bwt", *tables.COSTS))
    _print(tables.leaderboard(protocol, ("seeds", *main)))
    extras = ("task_acc", "avg_acc", "overall_acc", *tables.ALONG_THE_STREAM)
    for key in tables.worth_showing(protocol, extras):
        column, value = tables.COLUMNS[key], tables.percent(protocol.rows[0].stat(key))
        print_text(f"{column.title}: {value} ({column.meaning}).")
    print_text(tables.describe(protocol))
    for table in tables.routing_tables(protocol):
        _heading(table.title)
        _print(replace(table, notes=table.notes[:1]))  # the run has warned of any collapse


def print_comparison(comparison: Comparison) -> None:
    if comparison.side_by_side:
        table = side_by_side(comparison)
        print_text(table.title, bold=True)
        _print(table)
        return
    for place, protocol in enumerate(comparison.protocols):
        if place:
            print()
        print_text(protocol.title, bold=True)
        print_text(tables.describe(protocol))
        leaderboard, *others = tables.protocol_tables(protocol)
        print()
        _print(leaderboard)
        for table in others:
            _heading(table.title)
            _print(table)
        if sentences := tables.departures(protocol):
            _heading("Departures from the published settings")
            for sentence in sentences:
                print_text(f"- {sentence}")


def _heading(text: str) -> None:
    print()
    print_text(text, bold=True)


def _print(table: tables.Table) -> None:
    rows: list[Sequence[str]] = [[cell.text for cell in cells] for _, cells in table.rows]
    count = columns_that_fit(table.header, rows, at_least=5)
    print_table(table.header[:count], [row[:count] for row in rows], numbers_from=1)
    for note in table.notes:
        print_text(note)
    if hidden := table.header[count:]:
        print_text(f"A wider window, or a pipe, also shows: {', '.join(hidden)}.")
