"""A report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterator, Sequence

from everlearn.core.text import printable
from everlearn.reports.comparison import Comparison, Protocol
from everlearn.reports.publication import side_by_side
from everlearn.reports.tables import Table, departures, describe, protocol_tables

# An underscore inside a word is plain text, and so are these marks unless they begin a line.
_MARKUP = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=//)|(?<=www)\.|@")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")


def to_markdown(comparison: Comparison) -> str:
    blocks = [f"# {escape(comparison.title)}"]
    blocks += [escape(sweep.description) for sweep in comparison.sweeps if sweep.description]
    blocks += [f"> {escape(warning)}" for warning in comparison.warnings]
    if comparison.side_by_side:
        table = side_by_side(comparison)
        blocks += [f"## {escape(table.title)}", _table(table), *map(escape, table.notes)]
    else:
        for protocol in comparison.protocols:
            blocks += _protocol(protocol)
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", printable(text).strip())
    text = _LIST_NUMBER.sub(r"\1\\\2", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _protocol(protocol: Protocol) -> Iterator[str]:
    yield f"## {escape(protocol.title)}"
    yield escape(describe(protocol))
    for place, table in enumerate(protocol_tables(protocol)):
        if place:
            yield f"### {escape(table.title)}"
        yield _table(table)
        yield from map(escape, table.notes)
    if sentences := departures(protocol):
        yield "### Departures from the published settings"
        yield "\n".join(f"- {escape(sentence)}" for sentence in sentences)
    for seed, tasks in protocol.class_orders().items():
        yield f"### Tasks, {escape(seed.lower())}" if seed else "### Tasks"
        yield "\n".join(f"{at}. {escape(', '.join(names))}" for at, names in enumerate(tasks, 1))


def _table(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    header = [escape(title) for title in table.header]
    lines = [line(header), line(["---"] + ["---:"] * (len(table.columns) - 1))]
    for _, (name, *numbers) in table.rows:
        texts = [f"**{cell.text}**" if cell.best else cell.text for cell in numbers]
        lines.append(line([escape(name.text), *texts]))
    return "\n".join(lines)
