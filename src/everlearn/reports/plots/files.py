"""Plots as files."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from everlearn.core.files import replacing, write_text
from everlearn.core.log import warn
from everlearn.reports.comparison import Comparison, Protocol
from everlearn.reports.plots import accuracy, catalogue, style, svg
from everlearn.reports.plots.catalogue import Plot
from everlearn.reports.plots.fonts import supply_fonts

_UNDATED = {"CreationDate": None}  # the same runs give the same bytes


def save_plots(comparison: Comparison, out: Path) -> list[Path]:
    """All plots under their titles in `out`, and each without one in a file beside it."""
    files: list[Path] = []

    def figures() -> Iterator[tuple[Figure, str, Path]]:
        for name, title, plot in _all_plots(comparison):
            if figure := plot.draw():
                if plot.legend:
                    style.legend_of_rows(figure, plot.legend)
                files.append(out.with_name(f"{out.stem}-{name}{out.suffix}"))
                yield figure, title, files[-1]

    with drawing():
        (_save_pdf if out.suffix.lower() == ".pdf" else _save_svg)(figures(), out)
    return [out, *files]


def save_forgetting(protocol: Protocol, out: Path) -> None:
    with drawing(), replacing(out) as scratch:
        figure = accuracy.draw_forgetting(protocol.rows, columns=4)
        _warn_of(supply_fonts(figure))
        figure.savefig(scratch, format="png", dpi=150)


@contextmanager
def drawing() -> Iterator[None]:
    with style.styled(), warnings.catch_warnings():
        # A viewer of SVG brings its own fonts, and `_warn_of` speaks for the other formats.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _save_svg(figures: Iterable[tuple[Figure, str, Path]], out: Path) -> None:
    sheet = []
    for figure, title, path in figures:
        write_text(path, text := svg.to_svg(figure))
        sheet.append((title, text))
    write_text(out, svg.stacked(sheet))


def _save_pdf(figures: Iterable[tuple[Figure, str, Path]], out: Path) -> None:
    missing = set()
    with replacing(out) as book, PdfPages(book, metadata=_UNDATED) as pages:
        for figure, title, path in figures:
            heading = figure.suptitle(title, x=0.01, ha="left", size=9)
            missing |= supply_fonts(figure)
            pages.savefig(figure)
            heading.set(visible=False, in_layout=False)
            with replacing(path) as scratch:
                figure.savefig(scratch, format="pdf", metadata=_UNDATED)
    _warn_of(missing)


def _warn_of(missing: set[str]) -> None:
    if chars := " ".join(sorted(missing)[:10]):
        warn(f"No installed font has {chars}, so plots show boxes. Install one, or use .svg.")


def _all_plots(comparison: Comparison) -> Iterator[tuple[str, str, Plot]]:
    for plot in catalogue.across_protocols(comparison):
        yield plot.name, plot.title, plot
    for number, protocol in enumerate(comparison.protocols, 1):
        prefix = f"{number}-" if len(comparison.protocols) > 1 else ""
        for plot in (
            *catalogue.comparisons(protocol),
            catalogue.matrices(protocol),
            *catalogue.latent_spaces(protocol),
            *catalogue.routings(protocol),
        ):
            title = f"{style.plain(plot.title, 60)}\n{style.plain(protocol.title, 60)}"
            yield prefix + plot.name, title, plot
