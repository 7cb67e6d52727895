"""Errors whose message is meant for the user. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class EverlearnError(Exception):
    """Something failed for a known reason. Exit status 1."""


class InputError(EverlearnError, ValueError):
    """A setting, file or call is wrong, and the user can put it right. Exit status 2."""


class OutOfMemory(EverlearnError):
    """The machine ran out of memory. The input may be fine, so it is never skipped as damaged."""


def unknown_name(kind: str, name: str, known: Iterable[str], likeness: float = 0.6) -> InputError:
    """The error for a mistyped name: it suggests the nearest one, or lists them all."""
    names = sorted(known)
    folded = {_folded(each): each for each in names}
    matches = difflib.get_close_matches(_folded(name), folded, n=1, cutoff=likeness)
    nearest = [folded[each] for each in matches]
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def _folded(name: str) -> str:
    return name.casefold().replace("++", "pp")  # or DER++ would be nearer to der than to derpp
