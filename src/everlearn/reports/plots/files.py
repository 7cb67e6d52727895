"""Plots as files."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from matplotlib import font_manager
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from everlearn.core.files import replacing, write_text
from everlearn.reports.comparison import Comparison, Protocol
from everlearn.reports.plots import accuracy, catalogue, style, svg
from everlearn.reports.plots.catalogue import Plot
from everlearn.reports.terminal import warn

_UNDATED = {"CreationDate": None}  # the same runs give the same bytes


def save_plots(comparison: Comparison, out: Path) -> list[Path]:
    """All plots under their titles in `out`, and each without one in a file beside it."""
    written, sheet = [out], []
    with drawing(), ExitStack() as stack:
        pages = None
        if out.suffix.lower() == ".pdf":
            pages = stack.enter_context(
                PdfPages(stack.enter_context(replacing(out)), metadata=_UNDATED)
            )
        for name, title, plot in _all_plots(comparison):
            if (figure := plot.draw()) is None:
                continue
            if plot.legend:
                style.legend_of_rows(figure, plot.legend)
            written.append(path := out.with_name(f"{out.stem}-{name}{out.suffix}"))
            if pages is None:
                write_text(path, text := svg.to_svg(figure))
                sheet.append((title, text))
                continue
            heading = figure.suptitle(title, x=0.01, ha="left", weight="bold", size=9)
            _supply_fonts(figure)
            pages.savefig(figure)
            heading.set(visible=False, in_layout=False)
            with replacing(path) as scratch:
                figure.savefig(scratch, format="pdf", metadata=_UNDATED)
        if pages is None:
            write_text(out, svg.stacked(sheet))
    return written


def save_forgetting(protocol: Protocol, out: Path) -> None:
    with drawing(), replacing(out) as scratch:
        figure = accuracy.draw_forgetting(protocol.rows, columns=4)
        _supply_fonts(figure)
        figure.savefig(scratch, format="png", dpi=150)


@contextmanager
def drawing() -> Iterator[None]:
    with style.styled(), warnings.catch_warnings():
        # A viewer of SVG brings its own fonts, and `_supply_fonts` warns for the other formats.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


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


def _supply_fonts(figure: Figure) -> None:
    """Give each text the installed fonts that its script needs."""
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            families = dict.fromkeys(map(_family_with, text.get_text().replace("\n", "")))
            text.set_fontfamily(["DejaVu Sans", *filter(None, families)])


@cache
def _family_with(char: str) -> str | None:
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: font.name != "DejaVu Sans")
    for font in fonts:
        if "Last Resort" not in font.name and _has_glyph(font.fname, char):
            return font.name
    warn(f"No installed font has {char}, so plots show a box. SVG and HTML do not need the font.")
    return None


def _has_glyph(font_file: str, char: str) -> bool:
    try:
        return bool(FT2Font(font_file).get_char_index(ord(char)))
    except (OSError, RuntimeError):  # removed or damaged since matplotlib listed it
        return False
