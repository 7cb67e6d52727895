"""One method on one stream, from settings to results."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.layout import Layout
from everlearn.core.log import note, warn
from everlearn.core.settings import flatten
from everlearn.experiments import machine, metrics
from everlearn.experiments.checkpoints import CHECKPOINT_FILE, read_checkpoint
from everlearn.experiments.code_digest import ignoring_side_effects
from everlearn.experiments.events import Callback
from everlearn.experiments.folder import RunFolder, stored_settings
from everlearn.experiments.inputs import (
    PYTHON_DATA,
    Inputs,
    is_python_data,
    load_data,
    load_python_data,
)
from everlearn.experiments.own_methods import Method, method_name
from everlearn.experiments.results import RESULTS_VERSION, Results, write_results
from everlearn.experiments.routing import collapse_warnings, diagnose_routing
from everlearn.experiments.settings_file import is_folder, load_settings
from everlearn.experiments.spec import DEFAULT_METHOD, Spec
from everlearn.experiments.training import Training
from everlearn.experiments.unused import unsuited_settings, unused_settings
from everlearn.learner.base import Learner
from everlearn.methods.registry import method_names
from everlearn.nn.weights import WeightsRecord


def run(
    preset: str | Path | None = None,
    *,
    method: Method | None = None,
    data: Any = None,
    scenario: str | None = None,
    tasks: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
    callback: Callback | None = None,
) -> Results:
    """Run a method on a stream, and return what `results.json` holds.

    `preset` is a preset's name, a TOML file, or a run's folder, which resumes with its own
    settings. `method` is a name, a class or `FILE.py:Class`.
    `data` is a data set's name, a path, Python data or a `Stream`. `settings` has dotted keys,
    such as `{"model.width": 20}`. `callback` gets an `Event` after each step and evaluation.
    A stopped run in `out` resumes, and a finished one returns at once.
    """
    shortcuts = {
        "method.name": None if method is None else method_name(method),
        "data.source": PYTHON_DATA if is_python_data(data) else data,
        "scenario.name": scenario,
        "scenario.tasks": tasks,
        "run.seed": seed,
        "run.device": device,
    }
    overrides = flatten(settings or {})
    for key, value in flatten(shortcuts).items():
        if value is not None and overrides.setdefault(key, value) != value:
            raise InputError(f"{key} is given twice: as {value} and as {overrides[key]}.")
    if preset is not None and is_folder(preset):
        file, out = stored_settings(user_path(preset)), out or preset
        name = file.settings(overrides).get("method.name", DEFAULT_METHOD)
        if method is None and name not in method_names():
            raise InputError(f"Give this run's method, {name!r}, again: --method FILE.py:Class.")
    else:
        file = load_settings(preset)
    inputs = None
    if is_python_data(data):
        inputs = load_python_data(data, file.spec(overrides))
        overrides["data.source"] = inputs.source
    spec = file.spec(overrides)
    folder = _default_folder(spec) if out is None else user_path(out)
    return run_spec(spec, folder, quiet, inputs, callback)


def run_spec(
    spec: Spec,
    out: Path,
    quiet: bool = False,
    inputs: Inputs | None = None,
    callback: Callback | None = None,
) -> Results:
    folder = RunFolder(out, spec)
    if results := folder.finished_results():
        note(f"The run in {out} has already finished.", quiet)
        return results
    device = machine.device_for(spec.run)
    inputs = inputs or load_data(spec)
    tasks = inputs.tasks(spec)
    spec.method_within_budget(tasks.layout.tasks)  # refused before anything is written
    unused = unused_settings(spec, len(tasks.train.rows), inputs.listed)
    for warning in tasks.warnings + unused + unsuited_settings(spec, tasks.class_names):
        warn(warning)
    with (
        folder.locked(),
        machine.computing(spec.run, device),
        ignoring_side_effects(spec.learner, spec.model.backbone),
    ):
        if results := folder.finished_results():  # by another process, while the data loaded
            return results
        training = Training(folder, tasks, inputs.dataset.fingerprint, device, quiet, callback)
        note(f"Running in {out}", quiet)
        training.run()
        results = _results(training)
        write_results(folder.results_file, results)
        for warning in collapse_warnings(results["routing_diagnostics"], spec.method.model_dump()):
            warn(warning)
        folder.log("finish", step=training.position.step)
    if training.stop.signal is not None:  # it came too late to stop this run, but not the next
        training.stop.stop()
    return results


def load_learner(folder: str | Path, method: Method | None = None) -> Learner:
    """The learner of a run folder's checkpoint, on the CPU. `class_names` names its outputs.

    A run never makes code load, so give `method` again if it was a class or a file.
    """
    if method is not None:
        method_name(method)
    state, notes = read_checkpoint(user_path(folder) / CHECKPOINT_FILE)
    spec = Spec.resolve(notes["spec"])
    layout, config = Layout(tuple(notes["layout"])), spec.method_within_budget(len(notes["tasks"]))
    learner = spec.learner.restore(config, spec.setup(notes["image_size"]), layout, state)
    learner.class_names = notes["classes"][: layout.classes]
    return learner


def _default_folder(spec: Spec) -> Path:
    source = Path(os.path.realpath(user_path(spec.data.source))).name
    name = f"{spec.learner.name}-{source}-{spec.digest()}"
    if spec.code:
        name += f"-{spec.code[-8:]}"
    return Path("runs", re.sub(r"[^\w.-]+", "-", name))


def _results(training: Training) -> Results:
    spec, tasks, learner = training.spec, training.tasks, training.learner
    position, count = training.position, tasks.layout.tasks
    first = 1 if spec.scenario.pretrain_epochs else 0
    scores = metrics.summarise_run(position.curve, count, first, spec.scenario.name == "si-blurry")
    tested = position.tested_images
    scores["test_then_train_acc"] = 100 * position.tested_right / tested if tested else None
    if tasks.shares_test:  # no task has a score of its own
        scores["la"] = None
    if spec.budget.flops_per_image and not position.train_flops:
        warn(f"{learner.name} counts no FLOPs, so budget.flops_per_image had no effect.")
    encoders = [part.value for part in learner.modules() if isinstance(part, WeightsRecord)]
    weights = list(learner.parameters())
    return {
        "format_version": RESULTS_VERSION,
        **training.folder.header(),
        "environment": machine.environment(training.device),
        "encoder": next(filter(None, encoders), None),
        "data": {
            "fingerprint": training.fingerprint,
            "image_size": tasks.image_size,
            "evaluated_on": "validation" if spec.data.validation else "test",
            "train_images": len(tasks.train.rows),
            "evaluation_images": len(tasks.test.rows),
        },
        "tasks": training.task_classes,
        "classes": tasks.class_names,
        "domains": tasks.domains,
        "accuracy_matrix": metrics.accuracy_matrix(position.curve, count),
        "class_accuracy": dict(zip(tasks.class_names, position.class_accuracy or (), strict=False)),
        "metrics": scores,
        "cost": {
            "train_seconds": position.train_seconds,
            "train_cpu_seconds": position.train_cpu_seconds,
            "train_flops": position.train_flops,
            "parameters": sum(weight.numel() for weight in weights),
            "trainable_parameters": sum(
                weight.numel() for weight in weights if weight.requires_grad
            ),
            "state_bytes": sum(tensor.nbytes for tensor in learner.state_dict().values()),
            "stored_images": max(position.stored_images, learner.stored_images()),
            "skipped_images": position.skipped_images,
            "peak_memory_bytes": position.peak_memory_bytes,
        },
        "curve": position.curve,
        "routing": training.evaluator.routing(),
        "routing_diagnostics": diagnose_routing(training.evaluator, spec.run.seed, first),
    }
