"""The checks that every method must pass. Run them on yours with `everlearn.check_method`."""

import math
import multiprocessing
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from everlearn.core import tensor_file
from everlearn.core.batch import Batch
from everlearn.core.engine import Engine, current_engine, use_engine
from everlearn.core.errors import InputError
from everlearn.core.layout import SCENARIOS, Scenario
from everlearn.core.settings import Settings
from everlearn.learner import calls
from everlearn.learner.base import Learner, Setup
from everlearn.nn.encoders import custom
from everlearn.nn.network import evaluating
from everlearn.testing.easy_stream import TASKS, EasyStream

PASS_MARK = 0.8
MOST_BATCHES = 600
"""How long a task may go on while the method has not learned it."""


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
    seed: int = 0,
) -> None:
    """Train a small copy on five easy tasks, and raise on any breach.

    A task lasts `batches` batches, and longer if the method has not learned it by then.
    It checks one scenario, or each that the method declares. A new process imports the class,
    so define it at the top level of a module, and guard a script with `__name__ == "__main__"`.
    """
    if batches < 2:
        raise InputError("To stop in the middle of a task, the check needs two batches or more.")
    if scenario and scenario not in SCENARIOS:
        raise InputError(f"The check has no {scenario} stream. It has: {', '.join(SCENARIOS)}.")
    config = kind.Config.parse(method or {}, "method")
    small_model = kind.model_config({"width": 8, **(model or {})})
    for name in [scenario] if scenario else kind.scenarios:
        stream = EasyStream(name, image_size, batches, kind.shuffles_tasks, seed)
        _check(kind, config, Setup(name, small_model, image_size, seed=seed), stream)


def _check(kind: type[Learner], config: Settings, setup: Setup, stream: EasyStream) -> None:
    global_randomness = torch.get_rng_state()
    learner = calls.build(kind, config, setup)
    trained: set[str] = set()
    for task in range(TASKS):
        _check_growth(learner, stream, task)
        before = _weights_by_part(learner, skip=trained)
        # Shuffled tasks are all judged at the end.
        judged = [task] if not stream.shuffled else range(TASKS) if task == TASKS - 1 else []
        checks, passed_before = _checks(stream.batches), False
        for index in range(checks[-1]):
            if task == TASKS - 2 and index + 1 in checks[1:]:  # perhaps the task's last batch
                stop, saved = index, _copy_state(learner)
            _observe(learner, stream, task, index)
            if task == TASKS - 1 and index == 1:
                unbroken = _copy_state(learner)
            if index + 1 in checks:
                passed = all(_accuracy(learner, stream, each) == 1 for each in judged)
                if passed and passed_before and _passes_once_ended(learner, stream, task, judged):
                    break
                passed_before = passed
        if task == TASKS - 2:
            _check_evaluation(learner, stream, task)
        calls.end_task(learner, task)
        trained |= _changed_parts(before, _weights_by_part(learner, skip=trained))
        for each in judged:
            if not (accuracy := _accuracy(learner, stream, each)) >= PASS_MARK:
                score = f"{accuracy:.0%} on easy task {each + 1}"
                raise _breach(learner, f"it scores {score}, after {index + 1} batches of it")
    _check_evaluation(learner, stream, task=0)
    if untrained := ", ".join(_weights_by_part(learner, skip=trained)):
        advice = "Train it, or freeze it with requires_grad_(False)"
        raise _breach(learner, f"the trainable part {untrained} never changed. {advice}")
    if escaped := list(_escaped_tensors(learner)):
        raise _breach(learner, f"these tensors are not in state_dict: {', '.join(escaped)}")
    if not torch.equal(global_randomness, torch.get_rng_state()):
        raise _breach(learner, "it draws from PyTorch's global generator; use a RandomStream")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, _fresh_processes()) as pool,
    ):
        files = Path(folder, "saved.safetensors"), Path(folder, "resumed.safetensors")
        _save(saved, files[0])
        job = (kind, config, setup, stream, stop, files, torch.get_num_threads(), current_engine())
        pool.submit(custom.adopt, custom.needed_by(setup.model)).result()
        pool.submit(_resume, *job).result()
        changed = _differences(unbroken, _load(files[1]))
    if changed:
        raise _breach(learner, f"a resumed run differs from an unbroken one in {changed}")


def _checks(batches: int) -> list[int]:
    """After how many batches a task is checked. It ends once it passes two checks in a row.

    A fixed length would judge a method at one moment, when a step may just have overshot. The
    checks get rarer, so that a method that only guesses has few chances.
    """
    checks = [batches // 2, batches]
    while checks[-1] < MOST_BATCHES:
        checks.append(min(checks[-1] + max(2, checks[-1] // 4), MOST_BATCHES))
    return checks


def _passes_once_ended(
    learner: Learner, stream: EasyStream, task: int, judged: Iterable[int]
) -> bool:
    """Try `end_task` on a copy. It may move running statistics that have not yet settled."""
    if type(learner).end_task is Learner.end_task:
        return True
    copy = learner.restore(learner.config, learner.setup, learner.layout, _copy_state(learner))
    calls.end_task(copy, task)
    return all(_accuracy(copy, stream, each) >= PASS_MARK for each in judged)


def _observe(learner: Learner, stream: EasyStream, task: int, index: int) -> None:
    losses = calls.loss_values(learner, learner.observe(stream.batch(task, index)))
    if not all(map(math.isfinite, losses.values())):
        raise _breach(learner, "a loss is not finite")


def _resume(
    kind: type[Learner],
    config: Settings,
    setup: Setup,
    stream: EasyStream,
    stop: int,
    files: tuple[Path, Path],
    threads: int,
    engine: Engine,
) -> None:
    """The last batch of the fourth task, and the first two of the fifth."""
    torch.set_num_threads(threads)
    with use_engine(engine):
        learner = kind.restore(config, setup, stream.layout(TASKS - 2), _load(files[0]))
        _observe(learner, stream, TASKS - 2, stop)
        calls.end_task(learner, TASKS - 2)
        calls.grow(learner, stream.layout(TASKS - 1))
        for index in range(2):
            _observe(learner, stream, TASKS - 1, index)
    _save(learner.state_dict(), files[1])


@torch.no_grad()
def _logits(learner: Learner, batch: Batch) -> Tensor:
    with evaluating(learner):
        return learner(batch.images, batch.task if learner.multi_head else None)


def _accuracy(learner: Learner, stream: EasyStream, task: int) -> float:
    """Only the task's own classes compete: how far they also beat old ones is a method's choice."""
    batch = stream.held_out(task)
    own = batch.labels.unique()
    return float((own[_logits(learner, batch)[:, own].argmax(1)] == batch.labels).float().mean())


def _check_growth(learner: Learner, stream: EasyStream, task: int) -> None:
    layout, old_classes, batch = stream.layout(task), learner.layout.classes, stream.held_out(0)
    if layout == learner.layout:
        return
    if not old_classes:
        calls.grow(learner, layout)
        return
    before, old_weights = _logits(learner, batch), list(learner.parameters())
    calls.grow(learner, layout)
    after = _logits(learner, batch)
    if after.shape[1] != layout.classes:
        raise _breach(learner, f"it has {after.shape[1]} outputs for {layout.classes} classes")
    if not _close(before, after[:, :old_classes]):
        raise _breach(learner, "grow changed the logits of old classes")
    if not {*map(id, old_weights)} <= {*map(id, learner.parameters())}:
        raise _breach(learner, "grow replaced old parameters")


def _check_evaluation(learner: Learner, stream: EasyStream, task: int) -> None:
    before, batch = _copy_state(learner), stream.held_out(task)
    together = _logits(learner, batch)
    alone = torch.cat([_logits(learner, batch[row : row + 1]) for row in range(2)])
    if changed := _differences(before, _copy_state(learner)):
        raise _breach(learner, f"evaluation changed {changed}")
    if not _close(together[:2], alone):
        raise _breach(learner, "a prediction depends on the other images in its batch")


def _weights_by_part(learner: Learner, skip: set[str]) -> dict[str, Tensor]:
    """For each attribute of the learner or its `net`, a copy of its trainable weights in a row."""
    parts: dict[str, list[Tensor]] = {}
    for name, weight in learner.named_parameters():
        part = ".".join(name.split(".")[: 2 if name.startswith("net.") else 1])
        if weight.requires_grad and part not in skip:
            parts.setdefault(part, []).append(weight.detach().flatten())
    return {part: torch.cat(weights) for part, weights in parts.items()}


def _changed_parts(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> set[str]:
    return {part for part in after if part not in before or not before[part].equal(after[part])}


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


def _save(state: Mapping[str, Tensor], path: Path) -> None:
    tensor_file.save(path, state, {}, "state", 1)


def _load(path: Path) -> dict[str, Tensor]:
    return tensor_file.load(path, "state", 1)[0]


def _breach(learner: Learner, what: str) -> ContractError:
    return ContractError(f"{learner.name} ({learner.setup.scenario}): {what}.")
