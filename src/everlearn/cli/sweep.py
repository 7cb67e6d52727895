from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from everlearn.cli.options import Assignments, Cluster, Data, parse_assignments
from everlearn.core.errors import EverlearnError


def sweep(
    preset: Annotated[str, Argument(metavar="PRESET | FILE.toml")],
    methods: Annotated[
        list[str] | None,
        Option("--method", metavar="M", help="Add a row: a method's name, or FILE.py:Class."),
    ] = None,
    data: Data = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Local processes; one a GPU or core by default.")
    ] = None,
    ray: Cluster = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where the runs go.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only list the runs and their estimated FLOPs.")
    ] = False,
    assignments: Assignments = None,
) -> None:
    """Run methods × seeds × settings. The same command resumes a stopped sweep."""
    from everlearn.sweeps.driver import sweep as run_sweep

    settings = parse_assignments(assignments)
    done = run_sweep(
        preset,
        methods=methods or (),
        data=data,
        workers=workers,
        ray=ray,
        out=out,
        settings=settings,
        dry_run=dry_run,
    )
    if dry_run:
        _print_plan(done.runs, done.folder)
        return
    if any(run["results"] for run in done.runs):
        from everlearn.reports.report import print_report

        print_report([done.folder])
    if failed := [run for run in done.runs if run["error"]]:
        raise EverlearnError(
            f"{len(failed)} of {len(done.runs)} runs failed. The same command tries them again.\n"
            f"The first, {failed[0]['folder']}: {failed[0]['error']}"
        )


def _print_plan(runs: list[dict[str, Any]], folder: Path) -> None:
    from everlearn.core.text import printable
    from everlearn.reports.terminal import print_table

    rows = [
        [run["label"], run["stage"], run["status"], str(run["seed"]), _flops([run])] for run in runs
    ]
    print_table(["Row", "Stage", "Status", "Seed", "Estimated FLOPs"], rows, numbers_from=3)
    left = [run for run in runs if run["status"] != "finished"]
    cost = f": about {_flops(left)} FLOPs of training" if left else ""
    print(f"\n{len(left)} of {len(runs)} runs to do in {printable(str(folder))}{cost}.")


def _flops(runs: list[dict[str, Any]]) -> str:
    return f"{sum(run['estimated_flops'] for run in runs):.1e}"
