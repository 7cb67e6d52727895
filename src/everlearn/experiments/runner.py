"""One method on one stream, from settings to results."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.layout import Layout
from everlearn.core.log import note, warn
from everlearn.core.settings import flatten
from everlearn.data.cache import Dataset, load_dataset
from everlearn.experiments import machine, metrics
from everlearn.experiments.folder import RunFolder, read_checkpoint, settings_version
from everlearn.experiments.results import RESULTS_VERSION, Results, write_results
from everlearn.experiments.settings_file import load_settings
from everlearn.experiments.spec import Spec
from everlearn.experiments.training import Training
from everlearn.experiments.unused import unsuited_settings, unused_settings
from everlearn.learner.base import Learner
from everlearn.nn.weights import WeightsRecord
from everlearn.streams.tasks import split_into_tasks


def run(
    preset: str | Path | None = None,
    *,
    method: str | None = None,
    data: str | Path | None = None,
    scenario: str | None = None,
    tasks: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Run a method on a stream, and return what `results.json` holds.

    `preset` is a preset's name or a TOML file. `settings` has dotted keys, such as
    `{"model.width": 20}`. A stopped run in `out` resumes, and a finished one returns at once.
    """
    shortcuts = {
        "method.name": method,
        "data.source": data,
        "scenario.name": scenario,
        "scenario.tasks": tasks,
        "run.seed": seed,
        "run.device": device,
    }
    overrides = flatten(settings or {})
    for key, value in flatten(shortcuts).items():
        if value is not None and overrides.setdefault(key, value) != value:
            raise InputError(f"{key} is given twice: as {value} and as {overrides[key]}.")
    spec = load_settings(preset).spec(overrides)
    # A run that an earlier release began goes on with that release's defaults.
    for version in range(1, spec.version):
        with suppress(InputError):  # then that release cannot have begun it
            earlier = load_settings(preset, version).spec(overrides)
            if settings_version(user_path(out or default_folder(earlier))) == version:
                if kept := spec.differences(earlier):
                    warn(f"The run keeps the defaults that it began with: {'; '.join(kept)}.")
                spec = earlier
                break
    return run_spec(spec, user_path(out or default_folder(spec)), quiet)


def default_folder(spec: Spec) -> Path:
    name = f"{spec.learner.name}-{user_path(spec.data.source).resolve().name}-{spec.digest()}"
    return Path("runs", re.sub(r"[^\w.-]+", "-", name))


def run_spec(spec: Spec, out: Path, quiet: bool = False) -> Results:
    folder = RunFolder(out, spec)
    if results := folder.finished_results():
        note(f"The run in {out} has already finished.", quiet)
        return results
    device = machine.device_for(spec.run)
    dataset = load_data(spec)
    tasks = split_into_tasks(dataset, spec.data, spec.scenario, spec.run.seed)
    unused = unused_settings(spec, len(tasks.train.rows(slice(None))))
    for warning in tasks.warnings + unused + unsuited_settings(spec, tasks.class_names):
        warn(warning)
    with folder.locked(), machine.computing(spec.run, device):
        if results := folder.finished_results():  # by another process, while the data loaded
            return results
        training = Training(folder, tasks, dataset.fingerprint, device, quiet)
        note(f"Running in {out}", quiet)
        training.run()
        results = _results(training)
        write_results(folder.results_file, results)
        folder.log("finish", step=training.position.step)
    if training.stop.signal is not None:  # it came too late to stop this run, but not the next
        training.stop.stop()
    return results


def load_data(spec: Spec) -> Dataset:
    return load_dataset(spec.data.source, spec.data.size, spec.data.strict, spec.data.split_lists)


def load_learner(folder: str | Path) -> Learner:
    """The learner of a run folder's checkpoint, on the CPU. Its outputs follow `tasks`' order."""
    state, notes = read_checkpoint(user_path(folder) / "checkpoint.safetensors")
    spec = Spec.resolve(notes["spec"], version=1)
    layout = Layout(tuple(notes["layout"]))
    return spec.learner.restore(spec.method, spec.setup(notes["image_size"]), layout, state)


def _results(training: Training) -> Results:
    spec, tasks, learner = training.spec, training.tasks, training.learner
    position = training.position
    matrix = metrics.accuracy_matrix(position.curve, tasks.layout.tasks)
    first = 1 if spec.scenario.pretrain_epochs else 0
    encoders = [part.value for part in learner.modules() if isinstance(part, WeightsRecord)]
    return {
        "format_version": RESULTS_VERSION,
        "spec": spec.to_dict(),
        "settings_version": spec.version,
        "non_default": list(spec.non_default()),
        "environment": machine.environment(training.device),
        "encoder": encoders[0] if encoders else None,
        "data": {
            "fingerprint": training.fingerprint,
            "image_size": tasks.image_size,
            "evaluated_on": "validation" if spec.data.validation else "test",
            "train_images": len(tasks.train.rows(slice(None))),
            "evaluation_images": len(tasks.test.rows(slice(None))),
        },
        "tasks": tasks.names(),
        "accuracy_matrix": matrix,
        "metrics": {
            **metrics.matrix_metrics(matrix, first),
            "task_acc": metrics.mean(position.curve[-1]["task_accuracy"][first:]),
            **metrics.stream_metrics(position.curve, first),
        },
        "cost": {
            "train_seconds": position.train_seconds,
            "train_cpu_seconds": position.train_cpu_seconds,
            "train_flops": position.train_flops,
            "parameters": sum(weight.numel() for weight in learner.parameters()),
            "state_bytes": sum(tensor.nbytes for tensor in learner.state_dict().values()),
            "peak_memory_bytes": position.peak_memory_bytes,
        },
        "curve": position.curve,
        "routing": training.evaluator.routing(),
    }
