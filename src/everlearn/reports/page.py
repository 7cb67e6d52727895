"""A report as one HTML page that needs no other file and no network."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from everlearn.core.text import printable
from everlearn.reports import tables
from everlearn.reports.comparison import Comparison, Protocol, setting_text
from everlearn.reports.plots import accuracy, catalogue, style, svg
from everlearn.reports.plots.catalogue import Plot
from everlearn.reports.plots.files import drawing

# The most plots of each kind, so that the page of a large sweep builds and opens in seconds.
_LIMITS = {"comparisons": 40, "routings": 8, "latent spaces": 4}


@dataclass
class _Gallery:
    room: dict[str, int] = field(default_factory=lambda: dict(_LIMITS))
    drawn: int = 0

    def draw(self, kind: str, plots: Iterable[Plot]) -> dict[str, Any]:
        wanted, cards = list(plots), []
        allowed = wanted[: self.room[kind]]
        self.room[kind] -= len(allowed)
        for plot in allowed:
            if figure := plot.draw():
                self.drawn += 1
                markup = Markup(svg.inline(figure, f"plot{self.drawn}"))
                wide = figure.get_figwidth() > style.WIDTH
                cards.append({"plot": plot, "svg": markup, "wide": wide})
        return {"cards": cards, "left_out": len(wanted) - len(allowed)}


def to_html(comparison: Comparison) -> str:
    templates = Environment(
        loader=PackageLoader("everlearn.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.filters |= {"setting": setting_text, "colour": style.colour}
    gallery = _Gallery()
    with drawing():
        overview = gallery.draw("comparisons", catalogue.across_protocols(comparison))
        sections = [_section(protocol, gallery) for protocol in comparison.protocols]
    return templates.get_template("page.html").render(
        comparison=comparison,
        overview=overview,
        sections=sections,
        runs=len({id(run) for protocol in comparison.protocols for run in protocol.runs}),
    )


def _section(protocol: Protocol, gallery: _Gallery) -> dict[str, Any]:
    plotted = protocol.rows[: catalogue.MOST_ROWS]
    machines = (
        ", ".join(f"{key} {value}" for key, value in run.environment.items())
        for run in protocol.runs
    )
    return {
        "protocol": protocol,
        "description": tables.describe(protocol),
        "tables": tables.protocol_tables(protocol, tables.FULL),
        "departures": tables.departures(protocol),
        "plotted": plotted,
        "comparisons": gallery.draw("comparisons", catalogue.comparisons(protocol)),
        "matrices": [(row, _cells(accuracy.mean_matrix(row))) for row in plotted],
        "latent": gallery.draw("latent spaces", catalogue.latent_spaces(protocol)),
        "routing": gallery.draw("routings", catalogue.routings(protocol)),
        "machines": list(dict.fromkeys(machines)),
    }


def _cells(matrix: np.ndarray) -> list[list[float | None]]:
    rows = (scores[: after + 1] for after, scores in enumerate(matrix))
    return [[None if np.isnan(score) else float(score) for score in scores] for scores in rows]
