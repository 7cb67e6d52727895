"""The checks that every method must pass. Run them on yours with `everlearn.check_method`."""

import multiprocessing
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from everlearn.core import tensor_file
from everlearn.core.engine import Engine, current_engine, use_engine
from everlearn.core.errors import InputError
from everlearn.core.layout import Layout, Scenario
from everlearn.core.settings import Settings
from everlearn.learner.base import Learner, Setup
from everlearn.testing.easy_stream import TASKS, Step, easy_images, easy_stream, task_labels

PASS_MARK = 0.8


class ContractError(AssertionError):
    """A method broke the contract. The message says which part."""


def check_method(
    kind: type[Learner],
    scenario: Scenario | None = None,
    *,
    method: Mapping[str, Any] | None = None,
    model: Mapping[str, Any] | None = None,
    image_size: int = 16,
    batches: int = 10,
) -> None:
    """Train a small copy on five easy tasks of `batches` batches, and raise on any breach.

    It checks one scenario, or each that the method declares. A new process imports the class,
    so define it at the top level of a module, and guard a script with `__name__ == "__main__"`.
    """
    if batches < 2:
        raise InputError("To stop in the middle of a task, the check needs two batches or more.")
    config = kind.Config.parse(method or {}, "method")
    small_model = kind.model_config({"width": 8, **(model or {})})
    for name in [scenario] if scenario else kind.scenarios:
        with tempfile.TemporaryDirectory() as folder:
            _check(kind, config, Setup(name, small_model, image_size), batches, Path(folder))


def _check(kind: type[Learner], config: Settings, setup: Setup, batches: int, folder: Path) -> None:
    global_randomness = torch.get_rng_state()
    learner = kind(config, setup)
    steps = list(easy_stream(setup.scenario, setup.image_size, batches, kind.shuffles_tasks))
    # The resumed stretch starts inside the fourth task and crosses into the fifth.
    stop, resume_to = len(steps) - batches - 1, len(steps) - batches + 2
    saved, resumed = folder / "saved.safetensors", folder / "resumed.safetensors"
    for index, step in enumerate(steps):
        if index == stop:
            _save(learner, saved)
            saved_layout = learner.layout
            _check_evaluation(learner, task=3)
        if step.layout != learner.layout:
            _check_growth(learner, step.layout)
        _take(learner, step)
        if index + 1 == resume_to:
            unbroken = _copy_state(learner)
        if step.ends_task is not None and not kind.shuffles_tasks:
            _check_learned(learner, step.ends_task)
    for task in range(TASKS) if kind.shuffles_tasks else ():
        _check_learned(learner, task)
    _check_evaluation(learner, task=0)
    if escaped := list(_escaped_tensors(learner)):
        raise _breach(learner, f"these tensors are not in state_dict: {', '.join(escaped)}")
    if not torch.equal(global_randomness, torch.get_rng_state()):
        raise _breach(learner, "it draws from PyTorch's global generator; use a RandomStream")
    with ProcessPoolExecutor(1, _fresh_processes()) as pool:
        job = (kind, config, setup, saved_layout, batches, slice(stop, resume_to), saved, resumed)
        pool.submit(_resume, *job, torch.get_num_threads(), current_engine()).result()
    if changed := _differences(unbroken, _load(resumed)):
        raise _breach(learner, f"a resumed run differs from an unbroken one in {changed}")


def _take(learner: Learner, step: Step) -> None:
    if step.layout != learner.layout:
        learner.grow(step.layout)
    if not all(loss.isfinite() for loss in learner.observe(step.batch).values()):
        raise _breach(learner, "a loss is not finite")
    if step.ends_task is not None and learner.setup.scenario != "task-free":
        learner.end_task(step.ends_task)


def _resume(
    kind: type[Learner],
    config: Settings,
    setup: Setup,
    layout: Layout,
    batches: int,
    stretch: slice,
    saved: Path,
    resumed: Path,
    threads: int,
    engine: Engine,
) -> None:
    torch.set_num_threads(threads)
    steps = list(easy_stream(setup.scenario, setup.image_size, batches, kind.shuffles_tasks))
    with use_engine(engine):
        learner = kind.restore(config, setup, layout, _load(saved))
        for step in steps[stretch]:
            _take(learner, step)
    _save(learner, resumed)


@torch.no_grad()
def _logits(learner: Learner, task: int, rows: slice = slice(None)) -> Tensor:
    images = easy_images(task_labels(task), learner.setup.image_size, "test")
    return learner(images[rows], task if learner.multi_head else None)


def _check_learned(learner: Learner, task: int) -> None:
    """Only the task's own classes compete: how far they also beat old ones is a method's choice."""
    labels = task_labels(task)
    own = labels.unique()
    accuracy = (own[_logits(learner, task)[:, own].argmax(1)] == labels).float().mean()
    if not accuracy >= PASS_MARK:
        raise _breach(learner, f"it scores {accuracy:.0%} on easy task {task + 1}, just learned")


def _check_growth(learner: Learner, layout: Layout) -> None:
    old_classes = learner.layout.classes
    if not old_classes:
        return
    before, old_weights = _logits(learner, 0), list(learner.parameters())
    learner.grow(layout)
    after = _logits(learner, 0)
    if after.shape[1] != layout.classes:
        raise _breach(learner, f"it has {after.shape[1]} outputs for {layout.classes} classes")
    if not _close(before, after[:, :old_classes]):
        raise _breach(learner, "grow changed the logits of old classes")
    if not {*map(id, old_weights)} <= {*map(id, learner.parameters())}:
        raise _breach(learner, "grow replaced old parameters")


def _check_evaluation(learner: Learner, task: int) -> None:
    before = _copy_state(learner)
    together = _logits(learner, task)
    alone = torch.cat([_logits(learner, task, slice(row, row + 1)) for row in range(2)])
    if changed := _differences(before, _copy_state(learner)):
        raise _breach(learner, f"evaluation changed {changed}")
    if not _close(together[:2], alone):
        raise _breach(learner, "a prediction depends on the other images in its batch")


def _escaped_tensors(learner: Learner) -> Iterator[str]:
    """An attribute named `_derived` is exempt: it may cache what the state determines."""
    kept = {id(tensor) for tensor in learner.state_dict(keep_vars=True).values()}
    parts = {id(part) for part in learner.modules()}
    visited: set[int] = set()

    def escapes(value: Any) -> bool:
        if id(value) in visited or id(value) in parts:
            return False
        visited.add(id(value))
        if isinstance(value, Tensor | torch.Generator):
            return id(value) not in kept
        if isinstance(value, nn.Module | torch.optim.Optimizer) or is_dataclass(value):
            value = getattr(value, "__dict__", {})
        if isinstance(value, Mapping):
            return any(map(escapes, value.values()))
        return isinstance(value, list | tuple | set) and any(map(escapes, value))

    for path, part in learner.named_modules():
        for name, value in {**vars(part), **part._buffers}.items():
            if name not in ("_derived", "_buffers") and escapes(value):
                yield f"{path}.{name}".lstrip(".")


def _fresh_processes() -> multiprocessing.context.BaseContext:
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "timm"])  # imported once, not for every check
    return context


def _close(first: Tensor, second: Tensor) -> bool:
    scale = float(first[first.isfinite()].abs().max().clamp(min=1))
    return torch.allclose(first, second, rtol=0, atol=1e-3 * scale)


def _copy_state(learner: Learner) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in learner.state_dict().items()}


def _differences(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> str:
    names = [
        name
        for name in sorted({*first, *second})
        if name not in first or name not in second or not torch.equal(first[name], second[name])
    ]
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _save(learner: Learner, path: Path) -> None:
    tensor_file.save(path, learner.state_dict(), {}, "state", 1)


def _load(path: Path) -> dict[str, Tensor]:
    return tensor_file.load(path, "state", 1)[0]


def _breach(learner: Learner, what: str) -> ContractError:
    return ContractError(f"{learner.name} ({learner.setup.scenario}): {what}.")
