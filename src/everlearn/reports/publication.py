"""A comparison as a paper shows it: plain names, test scores alone, and data sets side by side."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from everlearn.core.errors import InputError, unknown_name
from everlearn.reports import tables
from everlearn.reports.comparison import Comparison, Protocol, Row
from everlearn.reports.tables import Cell, Column, Table

_SIDE_BY_SIDE = ("acc", "fm")


def known_names(comparison: Comparison) -> set[str]:
    rows = [row for protocol in comparison.protocols for row in protocol.rows]
    sources = {protocol.title.partition(", ")[0] for protocol in comparison.protocols}
    return sources | {name for row in rows for name in _names(row)}


def rename(comparison: Comparison, names: Mapping[str, str]) -> None:
    """Give rows and data sets other names. Settings that follow a replaced name stay."""
    known = known_names(comparison)
    for name in names:
        if name not in known:
            raise unknown_name("row or data set", name, known)
    for protocol in comparison.protocols:
        source, comma, rest = protocol.title.partition(", ")
        protocol.title = names.get(source, source) + comma + rest
        for row in protocol.rows:
            if old := next((name for name in _names(row) if name in names), None):
                row.name = names[old] + row.name[len(old) :]
                row.plain_name = names[old] + row.plain_name[len(old) :]


def former_name(comparison: Comparison, name: str, names: Mapping[str, str]) -> str:
    """What the row that `rename` would call `name` is called now."""
    if name not in known_names(comparison):
        # Longest first, as one new name may begin with another.
        for old, new in sorted(names.items(), key=lambda pair: -len(pair[1])):
            if name == new or name.startswith(f"{new} "):
                return old + name.removeprefix(new)
    return name


def for_publication(comparison: Comparison) -> Comparison:
    """Validation scores stay only if there are no others."""
    tested = [protocol for protocol in comparison.protocols if protocol.split == "test"]
    protocols = [_with_plain_names(protocol) for protocol in tested] or comparison.protocols
    return replace(comparison, protocols=[replace(one, advises=False) for one in protocols])


def side_by_side(comparison: Comparison) -> Table:
    """One table, with a group of columns for each protocol and a line for each row's name."""
    protocols = for_publication(comparison).protocols
    headings, title = _headings(protocols)
    keys = protocols[0].columns or _SIDE_BY_SIDE
    boards = [tables.leaderboard(protocol, keys) for protocol in protocols]
    found: list[dict[str, list[Cell]]] = []
    rows: dict[str, Row] = {}
    for protocol, board in zip(protocols, boards, strict=True):
        found.append({row.label: cells[1:] for row, cells in board.rows})
        if len(found[-1]) < len(protocol.rows):
            raise InputError(f"Two rows of {protocol.title} have the same name.")
        for row in protocol.rows:
            rows.setdefault(row.label, row)
    columns = [Column("Method")]
    for heading, board in zip(headings, boards, strict=True):
        columns += [column._replace(group=heading) for column in board.columns[1:]]
    absent = [Cell(tables.MISSING)] * len(keys)
    lines = [
        (row, [Cell(label), *(cell for cells in found for cell in cells.get(label, absent))])
        for label, row in rows.items()
    ]
    notes = _attributed(headings, [board.notes for board in boards])
    if departures := _attributed(headings, [tables.departures(one) for one in protocols]):
        notes.append(tables.departures_note(departures))
    return Table(title, columns, lines, notes)


def _names(row: Row) -> tuple[str, str, str]:
    """In full, without a search's values, and without any settings: `er images=50 lr=0.1` is also
    `er images=50` and `er`."""
    return row.name, row.plain_name, re.split(r" \(?[\w.]+=", row.plain_name)[0]


def _with_plain_names(protocol: Protocol) -> Protocol:
    """A row keeps its tuned values if nothing else tells it from another."""
    names = [row.plain_name for row in protocol.rows]
    plain = replace(protocol, rows=[])
    for row in protocol.rows:
        shown = replace(row, name=row.plain_name) if names.count(row.plain_name) == 1 else row
        plain.rows.append(shown)
        if row is protocol.baseline:
            plain.baseline = shown
    return plain


def _headings(protocols: Sequence[Protocol]) -> tuple[list[str], str]:
    """What tells each protocol from the others, and a title that has the rest."""
    parts = [protocol.title.split(", ") for protocol in protocols]
    sources = [each[0] for each in parts]
    if len(set(sources)) == len(sources):
        return sources, "; ".join(protocol.title for protocol in protocols)
    shared = [part for part in parts[0] if all(part in each for each in parts)]
    headings = [", ".join(part for part in each if part not in shared) for each in parts]
    return headings, ", ".join(shared) or "Results"


def _attributed(headings: Sequence[str], notes: Sequence[Sequence[str]]) -> list[str]:
    """Each note once, after the groups that it applies to unless that is all of them."""
    groups: dict[str, list[str]] = {}
    for heading, sentences in zip(headings, notes, strict=True):
        for sentence in sentences:
            groups.setdefault(sentence, []).append(heading)
    together: dict[str, list[str]] = {}
    for sentence, names in groups.items():
        opening = "" if len(names) == len(headings) else f"On {' and '.join(names)}: "
        together.setdefault(opening, []).append(sentence.removesuffix(".") + ".")
    return [opening + " ".join(together[opening]) for opening in sorted(together)]
