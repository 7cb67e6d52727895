from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everlearn.core.errors import InputError
from everlearn.core.text import printable

_OUT = "Also write a page (.html), tables (.md, .csv, .tex) or plots (.pdf, .svg)."


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR", help="Runs or sweeps.")],
    out: Annotated[Path | None, Option(metavar="PATH", help=_OUT)] = None,
    against: Annotated[
        str | None, Option(metavar="METHOD", help="Add paired differences from this method or row.")
    ] = None,
    per_seed: Annotated[bool, Option("--per-seed", help="Also list each seed's run.")] = False,
    columns: Annotated[
        list[str] | None, Option(metavar="KEYS", help="Only these columns, such as acc,fm.")
    ] = None,
    names: Annotated[
        list[str] | None,
        Option("--name", metavar="OLD=NEW", help="Show a row or a data set under another name."),
    ] = None,
    side_by_side: Annotated[
        bool, Option("--side-by-side", help="One table, with the data sets side by side.")
    ] = False,
) -> None:
    """Compare finished runs: mean ± standard deviation over seeds, with cost and plots."""
    from everlearn.reports.publication import known_names, rename
    from everlearn.reports.report import check_output, read_comparison, write_report
    from everlearn.reports.summary import print_comparison

    if out is not None:
        check_output(out, side_by_side)
    comparison = read_comparison(
        folders,
        against=against,
        per_seed=per_seed,
        columns=",".join(columns or ()),
        side_by_side=side_by_side,
    )
    known = known_names(comparison)
    rename(comparison, dict(_renaming(text, known) for text in names or ()))
    written = [] if out is None else write_report(comparison, out)
    print_comparison(comparison)
    if written:
        print()
    for path in written:
        print("Wrote", printable(str(path)))


def _renaming(text: str, known: set[str]) -> tuple[str, str]:
    """Either name may hold an `=` of its own."""
    matches = [name for name in known if text.startswith(f"{name}=")]
    old = max(matches, key=len, default=text.partition("=")[0])
    old, new = old.strip(), text[len(old) + 1 :].strip()
    if not old or not new:
        raise InputError(f"--name needs OLD=NEW, such as derpp=DER++, not {text!r}.")
    return old, new
