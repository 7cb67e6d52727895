from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everlearn.cli.options import Assignments, Data, parse_assignments

_SCENARIOS = (
    "task-incremental (the default), class-incremental, task-free, blurry, domain-incremental "
    "or si-blurry."
)
_METHOD = "A name from `everlearn methods`, or FILE.py:Class."


def run(
    preset: Annotated[str | None, Argument(metavar="[PRESET | FILE.toml | FOLDER]")] = None,
    method: Annotated[str | None, Option(metavar="M", help=_METHOD)] = None,
    data: Data = None,
    scenario: Annotated[str | None, Option(metavar="S", help=_SCENARIOS)] = None,
    tasks: Annotated[
        int | None, Option(metavar="N", help="Split the classes into N tasks.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="K", help="0 by default.")] = None,
    device: Annotated[str | None, Option(metavar="D", help="auto, cpu, cuda or mps.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run's own folder.")] = None,
    assignments: Assignments = None,
) -> None:
    """Run one method on one stream. The same command, or the run's folder, resumes it."""
    from everlearn.experiments import runner
    from everlearn.reports.summary import print_run

    results = runner.run(
        preset,
        method=method,
        data=data,
        scenario=scenario,
        tasks=tasks,
        seed=seed,
        device=device,
        out=out,
        settings=parse_assignments(assignments),
    )
    print_run(results)
