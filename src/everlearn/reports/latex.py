"""A report as LaTeX. The file compiles alone, and gives only its tables to an `\\input`."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from everlearn.core.text import printable
from everlearn.reports.comparison import Comparison, Protocol
from everlearn.reports.publication import side_by_side
from everlearn.reports.tables import (
    LEADERBOARD,
    Table,
    departures,
    departures_note,
    describe,
    protocol_tables,
)

_ROWS_PER_TABLE = 35  # a float cannot break across pages
_FLOATS_AT_ONCE = 4

_SPECIAL = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*-'"},  # optional arguments and ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "†": r"\textdagger{}",
}

_OPENING = r"""% Compile this file alone, or \input it into a paper (with booktabs, graphicx).
% pdfLaTeX shows text in other scripts as code points. LuaLaTeX and XeLaTeX set it in
% \everlearnfont, which you may define first.
\expandafter\ifx\csname @nodocument\endcsname\relax\else
  \documentclass{article}
  \usepackage[margin=2cm]{geometry}
  \usepackage{booktabs,graphicx}
  \def\everlearnalone{}
  FONTS
  \csname fi\endcsname\begin{document}\csname iftrue\endcsname
\fi
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
\ifdefined\cmidrule\else\def\cmidrule(#1)#2{\cline{#2}}\fi
\providecommand{\resizebox}[3]{#3}
\providecommand{\everlearnfont}{}
\providecommand{\everlearntext}[3]{{\ifdefined\Umathcode
  \iffontchar\font"#2 \else\everlearnfont\fi\iffontchar\font"#2 #1\else#3\fi\else#3\fi}}
"""

_FONTS = r"""\ifdefined\Umathcode
    \usepackage{fontspec}
    \makeatletter
    \@for\name:={Noto Sans CJK JP,IPAexGothic,Hiragino Sans,Yu Gothic,DejaVu Sans}\do{%
      \ifdefined\everlearnfont\else
        \expandafter\IfFontExistsTF\expandafter{\name}{\edef\everlearnfont{\noexpand\fontspec{\name}}}{}%
      \fi}
    \makeatother
  \fi"""

_ONLY_ALONE = r"\ifdefined\everlearnalone\else\expandafter\endinput\fi"


def to_latex(comparison: Comparison, name: str = "results") -> str:
    """The tables' labels are `tab:NAME`, `tab:NAME-2` and so on."""
    if comparison.side_by_side:
        tables = [side_by_side(comparison)]
    else:
        tables = [table for protocol in comparison.protocols for table in _tables(protocol)]
    label = "tab:" + (re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-") or "results")
    lines: list[str] = []
    for number, table in enumerate(tables, 1):
        for start in range(0, len(table.rows), _ROWS_PER_TABLE):
            lines += _float(table, start, label if number == 1 else f"{label}-{number}")
            if start:
                lines.append(r"\clearpage")  # LaTeX holds only so many waiting floats
        if number % _FLOATS_AT_ONCE == 0:
            lines.append(r"\ifdefined\everlearnalone\clearpage\fi")
    lines += [_ONLY_ALONE, r"\clearpage\raggedright"]
    for protocol in comparison.protocols:
        lines += _tasks(protocol)
    lines += [f"\n{escape(warning)}" for warning in comparison.warnings]
    body = "\n".join([*lines, r"\end{document}", ""])
    return _OPENING.replace("FONTS", _FONTS if r"\everlearntext" in body else "%") + body


def escape(text: str) -> str:
    parts = []
    for portable, group in groupby(unicodedata.normalize("NFC", printable(text)), _is_portable):
        chars = "".join(group)
        if portable:
            parts += [_SPECIAL.get(char, char) for char in chars]
        else:
            codes = " ".join(f"U+{ord(char):04X}" for char in chars)
            parts.append(rf"\everlearntext{{{chars}}}{{{ord(chars[0]):X}}}{{[{codes}]}}")
    return "".join(parts)


def _is_portable(char: str) -> bool:
    """Whether every engine can set the character in its default font."""
    parts = unicodedata.normalize("NFD", char)
    accented = char < "\u0180" and parts[0].isascii() and "\u0328" not in parts  # no ogonek
    return accented or char in _SPECIAL or char in "ßæÆøØœŒłŁ–—‘’“”…"


def _tables(protocol: Protocol) -> Iterator[Table]:
    """Each with its whole caption for a title."""
    *tables, last = protocol_tables(protocol)
    if sentences := departures(protocol):  # a paper's reader needs them with the numbers
        last = replace(last, notes=[*last.notes, departures_note(sentences)])
    for table in (*tables, last):
        kind = "" if table.title == LEADERBOARD else f"{table.title}: "
        yield replace(table, title=f"{kind}{protocol.title}. {describe(protocol)}")


def _float(table: Table, start: int, label: str) -> Iterator[str]:
    yield r"\begin{table}[htbp]\centering"
    caption = escape(table.title).replace(r"\everlearntext", r"\protect\everlearntext")
    yield rf"\caption{{{caption}}}"
    if not start:
        yield rf"\label{{{label}}}"
    yield r"\smallskip"
    yield rf"\sbox0{{\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}"
    yield r"\toprule"
    yield from _group_headings(table)
    yield " & ".join(escape(column.title) for column in table.columns) + r" \\"
    yield r"\midrule"
    for _, (name, *numbers) in table.rows[start : start + _ROWS_PER_TABLE]:
        texts = [_number(cell.text, cell.best) for cell in numbers]
        yield " & ".join([escape(name.text), *texts]) + r" \\"
    yield r"\bottomrule"
    yield r"\end{tabular}}"
    yield r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi"
    if table.notes and start + _ROWS_PER_TABLE >= len(table.rows):
        yield rf"\par\smallskip{{\footnotesize\raggedright {escape(' '.join(table.notes))}\par}}"
    yield r"\end{table}"


def _group_headings(table: Table) -> Iterator[str]:
    cells, rules, first = [""], [], 2
    for group, columns in groupby(table.columns[1:], lambda column: column.group):
        width = len(list(columns))
        if group:
            cells.append(rf"\multicolumn{{{width}}}{{c}}{{{escape(group)}}}")
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    if rules:
        yield " & ".join(cells) + r" \\"
        yield "".join(rules)


def _number(text: str, best: bool) -> str:
    text = "--" if text == "-" else escape(text).replace("{-}", "$-$")
    return rf"\textbf{{{text}}}" if best else text


def _tasks(protocol: Protocol) -> Iterator[str]:
    for seed, tasks in protocol.class_orders().items():
        title = f"Tasks of {protocol.title}, {seed.lower()}".removesuffix(", ")
        yield rf"\subsection*{{{escape(title)}}}\begin{{enumerate}}"
        yield from (rf"\item {escape(', '.join(names))}" for names in tasks)
        yield r"\end{enumerate}"
