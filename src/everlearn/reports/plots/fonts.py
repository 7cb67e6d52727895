"""Fonts for names in any script, for the formats that must carry their own."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

_DEFAULT = "DejaVu Sans"


def supply_fonts(figure: Figure) -> set[str]:
    """Give each text the installed fonts that it needs. Returns the characters that none has."""
    missing = set()
    for text in figure.findobj(Text):
        families = {char: _family_with(char) for char in text.get_text() if not char.isascii()}
        missing |= {char for char, family in families.items() if family is None}
        if families:
            text.set_fontfamily(list(dict.fromkeys([_DEFAULT, *filter(None, families.values())])))
    return missing


@cache
def _family_with(char: str) -> str | None:
    if _has_glyph(font_manager.findfont(_DEFAULT), char):
        return _DEFAULT
    return next((font.name for font in _installed() if _has_glyph(font.fname, char)), None)


@cache
def _installed() -> list[font_manager.FontEntry]:
    # matplotlib lists fonts once for all, and so misses any that were installed since.
    manager = font_manager.fontManager
    for file in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(file)
    fonts = (font for font in manager.ttflist if "Last Resort" not in font.name)
    return sorted(fonts, key=lambda font: font.name)


def _has_glyph(font_file: str, char: str) -> bool:
    try:
        return bool(font_manager.get_font(font_file).get_char_index(ord(char)))
    except (OSError, RuntimeError):  # removed or damaged since it was listed
        return False
