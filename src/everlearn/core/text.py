"""Users' text on its way out."""

import re
import unicodedata


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer a terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text
    )


def spreadsheet_text(text: str) -> str:
    """Quote a CSV cell that a spreadsheet would run, trim, or take for one of its errors."""
    return f"'{text}" if re.match(r"'*[=+\-@#\s]", text) else text


def counted(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"
