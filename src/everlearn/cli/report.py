from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everlearn.core.text import printable

_OUT = "Also write a page (.html), tables (.md, .csv, .tex) or plots (.pdf, .svg)."


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR", help="Runs or sweeps.")],
    out: Annotated[Path | None, Option(metavar="PATH", help=_OUT)] = None,
    against: Annotated[
        str | None, Option(metavar="METHOD", help="Add paired differences from this method or row.")
    ] = None,
    per_seed: Annotated[bool, Option("--per-seed", help="Also list each seed's run.")] = False,
) -> None:
    """Compare finished runs: mean ± standard deviation over seeds, with cost and plots."""
    from everlearn.reports.report import check_output, read_comparison, write_report
    from everlearn.reports.summary import print_comparison

    if out is not None:
        check_output(out)
    comparison = read_comparison(folders, against=against, per_seed=per_seed)
    written = [] if out is None else write_report(comparison, out)
    print_comparison(comparison)
    if written:
        print()
    for path in written:
        print("Wrote", printable(str(path)))
