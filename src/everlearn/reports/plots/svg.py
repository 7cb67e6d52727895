"""Figures as SVG: alone, inside the page, or stacked on one sheet."""

import io
import re
from collections.abc import Sequence
from html import escape

from matplotlib.figure import Figure

from everlearn.reports.plots import style

# Text between tags is escaped, so this never matches a user's words.
_TAG = re.compile(r"<[^>]+>")
_THEME = {style.INK: "var(--ink)", style.MUTED: "var(--muted)", style.GRID: "var(--line)"}


def to_svg(figure: Figure, transparent: bool = False) -> str:
    text = io.StringIO()
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(text, format="svg", metadata=metadata, transparent=transparent)
    return text.getvalue()[text.getvalue().index("<svg") :]


def inline(figure: Figure, name: str) -> str:
    """In the page's colours, with each row's marks tagged for highlighting."""

    def adapt(found: re.Match[str]) -> str:
        tag = found[0].replace('<g id="row-', '<g data-row="')
        for fixed, themed in _THEME.items():
            tag = tag.replace(fixed, themed)
        return re.sub(r' xmlns(:xlink)?="[^"]*"', "", tag)

    return _own_ids(_TAG.sub(adapt, to_svg(figure, transparent=True)), name)


def stacked(figures: Sequence[tuple[str, str]]) -> str:
    """One sheet of (title, SVG) pairs."""
    parts, top, widest = [], 0.0, 0.0
    for number, (title, figure) in enumerate(figures):
        width, height = map(float, re.findall(r'viewBox="0 0 (\S+) (\S+)"', figure)[0])
        for line in title.split("\n"):
            top += 13
            parts.append(f'<text x="4" y="{top}" font-weight="bold">{escape(line)}</text>')
        opening = f'<svg y="{top + 4}" width="{width}" height="{height}">'
        parts.append(_TAG.sub(opening, _own_ids(figure, f"plot{number}"), count=1))
        top, widest = top + height + 20, max(widest, width)
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
        f'width="{widest}pt" height="{top}pt" viewBox="0 0 {widest} {top}" font-size="9" '
        'font-family="sans-serif">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "</svg>\n"
    )


def _own_ids(svg: str, prefix: str) -> str:
    """Ids must be unique in a document of several figures. Nothing refers to a group's."""

    def rename(found: re.Match[str]) -> str:
        tag = re.sub(r'^<g id="[^"]*"', "<g", found[0])
        return re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{prefix}-", tag)

    return _TAG.sub(rename, svg)
