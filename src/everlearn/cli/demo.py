from pathlib import Path
from typing import Annotated

from typer import Option


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the runs go.")] = Path("runs/demo"),
) -> None:
    """Compare MuFAN with its baselines on bundled digits, in a minute or two."""
    from everlearn.experiments.demo import run_demo
    from everlearn.reports.forgetting import draw_forgetting
    from everlearn.reports.summary import print_comparison

    runs = run_demo(out)
    print_comparison(runs)
    draw_forgetting(runs, out / "forgetting.png")
    print(f"\nWhat each method forgot: {out / 'forgetting.png'}")
