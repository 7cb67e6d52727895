"""Many runs, in local workers or on Ray, into one folder that can be stopped and resumed."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.log import note, warn
from everlearn.core.progress import progress_bar
from everlearn.core.settings import flatten
from everlearn.executors import resources
from everlearn.executors.base import Executor, Failure
from everlearn.executors.cluster import RayExecutor
from everlearn.executors.local import LocalExecutor
from everlearn.experiments import machine
from everlearn.experiments.inputs import is_python_data, load_data
from everlearn.experiments.own_methods import Method, method_name
from everlearn.experiments.results import Results
from everlearn.sweeps.cost import estimate_flops
from everlearn.sweeps.folder import SweepFolder
from everlearn.sweeps.job import do_run
from everlearn.sweeps.plan import Candidate, Plan, PlannedRun, by_seed, plan_sweep


@dataclass(frozen=True)
class Sweep:
    folder: Path
    runs: list[dict[str, Any]]
    """Each run's entry in `sweep.json`, with `status`, `results`, `error` and `estimated_flops`."""


def sweep(
    preset: str | Path,
    *,
    methods: Sequence[Method] = (),
    data: str | Path | None = None,
    workers: int | None = None,
    ray: str | None = None,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> Sweep:
    """Do the runs that a preset or a TOML file lists, or go on with them.

    `methods` adds a row for each name, class or `FILE.py:Class` that has none. `settings` has
    dotted keys, such as `{"model.width": 20, "sweep.seeds": 3}`. A run that fails raises nothing:
    it has the status "failed" and an `error`, and the others go on.
    """
    if workers is not None and ray is not None:
        raise InputError("Give --workers or --ray, not both: a cluster has its own workers.")
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}.")
    if is_python_data(data):
        raise InputError("A sweep's workers read a name or a path. Give Python data to `run`.")
    overrides = flatten(settings or {})
    names = [method_name(method) for method in methods]
    if data is not None and overrides.setdefault("data.source", str(data)) != str(data):
        raise InputError(
            f"data.source is given twice: as {data} and as {overrides['data.source']}."
        )
    plan = plan_sweep(preset, overrides, names)
    folder = SweepFolder(plan.default_folder if out is None else Path(out))
    if earlier_rows := folder.earlier_rows():
        plan = plan_sweep(preset, overrides, names, earlier_rows)
    for warning in plan.warnings:
        warn(warning)
    driver = _Driver(plan, folder, workers, ray, quiet)
    if dry_run:
        return Sweep(folder.path, driver.rehearse())
    try:
        return Sweep(folder.path, driver.run())
    except KeyboardInterrupt:
        note("Stopped. The same command resumes.", quiet)
        raise


class _Driver:
    def __init__(
        self, plan: Plan, folder: SweepFolder, workers: int | None, ray: str | None, quiet: bool
    ) -> None:
        self.plan, self.folder, self.quiet = plan, folder, quiet
        self.workers, self.ray = workers, ray
        self.results: dict[str, Results] = {}
        self.errors: dict[str, str] = {}
        self.warned: set[str] = set()
        self.executor: Executor | None = None
        self.closing = ExitStack()

    def run(self) -> list[dict[str, Any]]:
        runs = self.plan.first_runs
        self._prepare(self._unfinished(runs))
        with self.folder.locked(), self.closing:
            note(f"Sweeping {self.plan.size()} runs in {self.folder.path}", self.quiet)
            self._finish(runs, listed=runs)
            if winners := self._winners():
                last_runs = by_seed([winner.runs for winner in winners])
                runs = [*runs, *last_runs]
                self._finish(last_runs, listed=runs)
        return [self._record(run) for run in runs]

    def rehearse(self) -> list[dict[str, Any]]:
        """List the runs and their cost. Where the winner is open, the first candidate stands in."""
        runs = list(self.plan.first_runs)
        open_searches: dict[str, list[PlannedRun]] = {}
        self._unfinished(runs)
        for name, candidates in self.plan.searches.items():
            trials = [trial for candidate in candidates for trial in candidate.trials]
            winner = None if self._unfinished(trials) else self._best(candidates)
            if winner is None:
                open_searches[name] = candidates[0].runs
            else:
                runs += winner.runs
                self._unfinished(winner.runs)
        records = [(run, self._record(run)) for run in runs] + [
            (run, self._record(run) | {"folder": None, "label": name, "status": "to be chosen"})
            for name, stand_ins in open_searches.items()
            for run in stand_ins
        ]
        with progress_bar("Estimating", len(records), quiet=self.quiet) as show:
            for done, (run, record) in enumerate(records):
                show(completed=done)
                try:
                    record["estimated_flops"] = estimate_flops(run.spec)
                except InputError as error:
                    raise InputError(f"In the row {run.label!r}: {error}") from None
        return [record for _, record in records]

    def _unfinished(self, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        for run in runs:
            if run.folder not in self.results and (results := self.folder.results(run)):
                self.results[run.folder] = results
        return [run for run in runs if run.folder not in self.results]

    def _prepare(self, runs: Sequence[PlannedRun]) -> None:
        """A mistake that would fail every run is refused once, and each source is decoded once."""
        if self.ray is None:
            for run in {
                (run.spec.run.device, run.spec.run.precision): run for run in runs
            }.values():
                machine.device_for(run.spec.run)
            for run in {(run.spec.data, run.spec.scenario.name): run for run in runs}.values():
                load_data(run.spec)

    def _finish(self, runs: Sequence[PlannedRun], listed: Sequence[PlannedRun]) -> None:
        to_do = self._unfinished(runs)
        self.folder.write_index(self.plan, listed)
        if len(to_do) < len(runs):
            note(f"Already finished: {len(runs) - len(to_do)} of {len(runs)}.", self.quiet)
        if not to_do:
            return
        self.executor = self.executor or self.closing.enter_context(self._new_executor())
        jobs = [self.folder.job(run) for run in to_do]
        with progress_bar(self.plan.name, self.plan.size(), self._done(), self.quiet) as show:
            for number, outcome in self.executor.map(do_run, jobs):
                run = to_do[number]
                if isinstance(outcome, Failure):
                    self._fail(run, outcome)
                else:
                    self.folder.receive(run, outcome.files)
                    self._succeed(run, outcome.warnings)
                show(completed=self._done())

    def _new_executor(self) -> AbstractContextManager[Executor]:
        configs = [run.spec.run for run in self.plan.first_runs]
        threads = max((config.threads for config in configs if config.threads), default=None)
        devices = {config.device for config in configs}
        any_gpu = bool(devices & {"auto", "cuda"})
        if self.ray is not None:
            return RayExecutor(self.ray, threads or 1, gpu=devices != {"cpu"})
        gpus = resources.visible_gpus() if any_gpu and devices <= {"auto", "cuda", "cpu"} else []
        # Runs that all use one named accelerator take turns on it.
        named = not gpus and any(machine.device_for(config).type != "cpu" for config in configs[:1])
        workers = self.workers or (1 if named else None)
        cores = resources.usable_cores()
        return LocalExecutor(resources.share(self.plan.size(), cores, gpus, workers, threads))

    def _succeed(self, run: PlannedRun, warnings: Sequence[str]) -> None:
        for line in warnings:
            if line.strip() and line not in self.warned:
                self.warned.add(line)
                warn(line.removeprefix("Warning: "))
        if self._unfinished([run]):
            self._fail(run, Failure("Its results are not in the folder. Run it again."))
            return
        accuracy = self.results[run.folder]["metrics"]["acc"]
        score = "finished" if accuracy is None else f"{accuracy:.1f}%"
        note(f"[{self._done()}/{self.plan.size()}] {run.folder}: {score}", self.quiet)

    def _fail(self, run: PlannedRun, failure: Failure) -> None:
        self.errors[run.folder] = failure.message
        path = self.folder.record_failure(run, failure)
        more = f" (see {path})" if failure.traceback else ""
        warn(f"{run.folder} failed: {failure.message}{more}")

    def _winners(self) -> list[Candidate]:
        winners = []
        for name, candidates in self.plan.searches.items():
            if winner := self._best(candidates):
                note(f"Best on validation data: {winner.runs[0].label}", self.quiet)
                winners.append(winner)
                for loser in (one.runs[0] for one in candidates if one is not winner):
                    if self.folder.has_results(loser):
                        warn(
                            f"{loser.label} was tested before, and stays in the table. "
                            "It is not the one chosen."
                        )
            else:
                warn(f"No candidate for {name} has a score, so none is tested.")
        return winners

    def _best(self, candidates: Sequence[Candidate]) -> Candidate | None:
        """The highest mean accuracy; of equals, the first. A failed trial rules a candidate out."""
        scored = []
        for candidate in candidates:
            found = [self.results.get(trial.folder) for trial in candidate.trials]
            scores: list[Any] = [one["metrics"]["acc"] if one else None for one in found]
            if None not in scores:
                scored.append((fmean(scores), candidate))
        return max(scored, key=lambda pair: pair[0])[1] if scored else None

    def _record(self, run: PlannedRun) -> dict[str, Any]:
        results, error = self.results.get(run.folder), self.errors.get(run.folder)
        waiting = "stopped" if self.folder.has_checkpoint(run) else "new"
        status = "finished" if results else "failed" if error else waiting
        return run.entry() | {
            "seed": run.spec.run.seed,
            "status": status,
            "results": results,
            "error": error,
            "estimated_flops": None,
        }

    def _done(self) -> int:
        return len(self.results) + len(self.errors)
