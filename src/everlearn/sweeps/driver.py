"""Many runs, in local workers or on Ray, into one folder that can be stopped and resumed."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.log import note, warn
from everlearn.core.progress import progress_bar
from everlearn.core.settings import flatten
from everlearn.executors import resources
from everlearn.executors.base import Executor, Failure, InlineExecutor
from everlearn.executors.cluster import RayExecutor
from everlearn.executors.local import LocalExecutor
from everlearn.experiments import machine
from everlearn.experiments.events import Callback
from everlearn.experiments.inputs import is_python_data, load_data
from everlearn.experiments.own_methods import Method, method_name
from everlearn.experiments.results import Results
from everlearn.sweeps.cost import estimate_flops
from everlearn.sweeps.folder import SweepFolder
from everlearn.sweeps.job import Job, do_run
from everlearn.sweeps.plan import Candidate, Plan, PlannedRun, by_seed, plan_sweep
from everlearn.sweeps.search import best, edge_warnings

_SECONDS_BETWEEN_LOOKS = 1.0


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
    callback: Callback | None = None,
) -> Sweep:
    """Do the runs that a preset or a TOML file lists, or go on with them.

    `methods` adds a row for each name, class or `FILE.py:Class` that has none. `settings` has
    dotted keys, such as `{"model.width": 20, "sweep.seeds": 3}`. A run that fails raises nothing:
    it has the status "failed" and an `error`, and the others go on. Several processes may sweep
    one folder at once.

    `callback` is that of `run`. With it, the runs take turns in this process, unless `ray` or
    several `workers` are asked for. Each run then calls a copy of it, in its worker.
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
    if folder.index_file.exists():
        plan = plan_sweep(preset, overrides, names, folder.history())
    for warning in plan.warnings:
        warn(warning)
    driver = _Driver(plan, folder, workers, ray, quiet, callback)
    if dry_run:
        return Sweep(folder.path, driver.rehearse())
    try:
        return Sweep(folder.path, driver.run())
    except KeyboardInterrupt:
        note("Stopped. The same command resumes.", quiet)
        raise


@dataclass
class _Driver:
    plan: Plan
    folder: SweepFolder
    workers: int | None
    ray: str | None
    quiet: bool
    callback: Callback | None

    def __post_init__(self) -> None:
        self.results: dict[str, Results] = {}
        self.errors: dict[str, str] = {}
        self.warned: set[str] = set()
        self.claims: dict[str, ExitStack] = {}
        self.listed = list(self.plan.first_runs)
        self.winners: list[Candidate] = []
        self.executor: Executor | None = None
        self.closing = ExitStack()

    def run(self) -> list[dict[str, Any]]:
        self._prepare(self._unfinished(self.plan.first_runs))
        with self.closing:
            self.closing.callback(self._release_claims)  # last, when the workers have saved
            note(f"Sweeping {self.plan.size()} runs in {self.folder.path}", self.quiet)
            self._finish(self.plan.first_runs)
            self.winners = self._winners()
            if last_runs := by_seed([winner.runs for winner in self.winners]):
                self.listed += last_runs
                self._finish(last_runs)
        return [self._record(run) for run in self.listed]

    def rehearse(self) -> list[dict[str, Any]]:
        """List the runs and their cost. Where the winner is open, the first candidate stands in."""
        runs = list(self.plan.first_runs)
        open_searches: dict[str, list[PlannedRun]] = {}
        self._unfinished(runs)
        for name, candidates in self.plan.searches.items():
            trials = [trial for candidate in candidates for trial in candidate.trials]
            winner = None if self._unfinished(trials) else best(candidates, self.results)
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
                self.errors.pop(run.folder, None)  # a later process tried it again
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

    def _finish(self, runs: Sequence[PlannedRun]) -> None:
        """Return when each run has finished or failed, here or in another process."""
        if finished := len(runs) - len(self._unfinished(runs)):
            note(f"Already finished: {finished} of {len(runs)}.", self.quiet)
        self.folder.write_index(self.plan, self.listed, self.winners)
        said_so = False
        with progress_bar(self.plan.name, self.plan.size(), self._done(), self.quiet) as show:
            while left := self._open(runs):
                self.executor = self.executor or self.closing.enter_context(self._new_executor())
                taken: list[PlannedRun] = []
                jobs = self._claim_each(left, taken)
                for number, outcome in self.executor.map(do_run, jobs):
                    run = taken[number]
                    if isinstance(outcome, Failure):
                        self._fail(run, outcome)
                    else:
                        self.folder.receive(run, outcome.files)
                        self._succeed(run, outcome.warnings)
                    self.claims.pop(run.folder).close()
                    show(completed=self._done())
                if not taken and self._open(left):  # to take over if their process dies
                    note("Waiting for runs that other processes hold.", self.quiet or said_so)
                    said_so = True
                    show(completed=self._done())
                    time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _claim_each(self, runs: Sequence[PlannedRun], taken: list[PlannedRun]) -> Iterator[Job]:
        """Claim a run only when a worker asks for one, and add it to `taken`."""
        for run in runs:
            if claim := self.folder.claim(run):
                self.claims[run.folder] = claim
                if self._open([run]):
                    # A process with another plan may have dropped it from the list.
                    self.folder.write_index(self.plan, self.listed, self.winners)
                    taken.append(run)
                    yield self.folder.job(run, self.callback)
                else:
                    self.claims.pop(run.folder).close()

    def _open(self, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        """Those that have not finished, and have not failed since this process began."""
        unfinished = self._unfinished(runs)
        for run in unfinished:
            if run.folder not in self.errors and (error := self.folder.recent_error(run)):
                self.errors[run.folder] = error
        return [run for run in unfinished if run.folder not in self.errors]

    def _release_claims(self) -> None:
        for claim in self.claims.values():
            claim.close()

    def _new_executor(self) -> AbstractContextManager[Executor]:
        if self.callback and self.ray is None and self.workers in (None, 1):
            return nullcontext(InlineExecutor())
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
            if winner := best(candidates, self.results):
                note(f"Best on validation data: {winner.runs[0].label}", self.quiet)
                winners.append(winner)
                for warning in edge_warnings(winner, candidates):
                    warn(warning)
            else:
                warn(f"No candidate for {name} has a score, so none is tested.")
        return winners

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
