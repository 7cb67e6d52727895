from pathlib import Path
from typing import Annotated

from typer import Option

from everlearn.core.text import printable


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the runs go.")] = Path("runs/demo"),
) -> None:
    """Compare MuFAN with its baselines on bundled digits, in a minute or two."""
    from everlearn.experiments.demo import METHODS, run_demo
    from everlearn.reports.plots.files import save_forgetting
    from everlearn.reports.report import read_comparison, write_report
    from everlearn.reports.summary import print_comparison

    run_demo(out)
    comparison = read_comparison(out / method for method in METHODS)
    picture, page = out / "forgetting.png", out / "report.html"
    save_forgetting(comparison.protocols[0], picture)
    write_report(comparison, page)
    print_comparison(comparison)
    print()
    print(printable(f"What each method forgot: {picture}"))
    print(printable(f"The full report, for a browser: {page}"))
