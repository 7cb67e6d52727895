"""The loop that shows a stream to a learner, and can stop and go on at any step."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import torch

from everlearn.core import flops
from everlearn.core.batch import Batch
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.layout import Layout
from everlearn.core.log import note, warn
from everlearn.core.progress import progress_bar
from everlearn.core.settings import flatten
from everlearn.experiments import machine
from everlearn.experiments.embeddings import record_embeddings
from everlearn.experiments.evaluation import Evaluator
from everlearn.experiments.events import Callback, Event
from everlearn.experiments.folder import RunFolder
from everlearn.experiments.inputs import load_data
from everlearn.experiments.metrics import CurvePoint, Scores, mean
from everlearn.experiments.stopping import StopRequest
from everlearn.experiments.tensorboard_log import TensorBoardLogger
from everlearn.learner import calls
from everlearn.learner.base import Learner
from everlearn.nn.network import evaluating
from everlearn.nn.user_layers import count_user_layers
from everlearn.streams.schedule import Schedule, Step
from everlearn.streams.tasks import Tasks

_LOG_LOSSES_EVERY = 50


@dataclass
class Position:
    """All that a checkpoint holds beside the learner's state."""

    step: int = 0
    images: int = 0
    curve: list[CurvePoint] = field(default_factory=list)
    due: CurvePoint | None = None
    """An evaluation that the last step called for, until its accuracies are filled in."""
    train_seconds: float = 0.0
    train_cpu_seconds: float = 0.0
    train_flops: int = 0
    peak_memory_bytes: int | None = None
    stored_images: int = 0
    """The most that the learner has held at once."""
    skipped_images: int = 0
    flops_owed: float = 0.0
    """How far training is behind the stream, under a compute budget."""
    class_accuracy: Scores | None = None
    tested_images: int = 0
    """Those of the stream that were predicted before they were learned."""
    tested_right: int = 0


class Training:
    def __init__(
        self,
        folder: RunFolder,
        tasks: Tasks,
        fingerprint: str,
        device: torch.device,
        quiet: bool,
        callback: Callback | None = None,
    ) -> None:
        self.callback, self.settings = callback, flatten(folder.spec.to_dict())
        self.folder, self.spec, self.tasks = folder, folder.spec, tasks
        self.fingerprint, self.device, self.quiet = fingerprint, device, quiet
        shuffle_tasks = self.spec.learner.shuffles_tasks
        scenario = self.spec.scenario.model_copy(update={"epochs": self.spec.epochs})
        self.schedule = Schedule(tasks, scenario, self.spec.run.seed, shuffle_tasks)
        learner, self.position = self._start_or_resume()
        self.learner = learner.to(device)
        self.learner.class_names = tasks.class_names
        self.evaluator = Evaluator(self.learner, tasks, device, self._save_if_needed)
        self.tensorboard = TensorBoardLogger(
            folder.path, self.spec.run.tensorboard, self.position.images
        )
        self.stop = StopRequest()
        self.task_classes = tasks.names()
        self.last_trained: Batch | None = None
        self.saved_at = self.checked_at = time.monotonic()
        self.saved_step = self.position.step if folder.checkpoint_file.exists() else None

    def run(self) -> None:
        """Work through the rest of the stream."""
        position, folder = self.position, self.folder
        folder.write_spec()
        folder.log("resume" if position.step else "start", step=position.step)
        if position.step:
            note(f"Resuming at batch {position.step} of {len(self.schedule)}.", self.quiet)
        bar = progress_bar(self.learner.name, len(self.schedule), position.step, self.quiet)
        try:
            with self.tensorboard, self.stop, bar as show:
                self._save()
                self._evaluate_if_due()
                for step in self.schedule.steps(position.step):
                    label = f"{self.learner.name}, task {step.task + 1}/{self.tasks.layout.tasks}"
                    show(description=label, completed=position.step)
                    self._learn(step)
                    self._save_if_needed()
                    self._evaluate_if_due()
                self._save(last=True)
        except FloatingPointError as error:
            folder.log("diverged", step=position.step)
            rate = getattr(self.spec.method, "lr", None)
            advice = f" Try a lower method.lr than {rate:g}, in a new folder." if rate else ""
            raise EverlearnError(
                f"Training diverged at step {position.step}: {error} not finite. The last good "
                f"checkpoint, of step {self.saved_step}, is kept.{advice}"
            ) from None

    def _start_or_resume(self) -> tuple[Learner, Position]:
        spec, setup = self.spec, self.spec.setup(self.tasks.image_size)
        config = spec.method_within_budget(self.tasks.layout.tasks)
        checkpoint = self.folder.load_checkpoint()
        if checkpoint is None:
            return calls.build(spec.learner, config, setup), Position()
        state, notes = checkpoint
        fingerprint = self.fingerprint
        if notes["fingerprint"] != fingerprint and notes["fingerprints_whole_source"]:
            fingerprint = load_data(spec, whole=True).dataset.fingerprint
        if notes["fingerprint"] != fingerprint:
            raise InputError(
                f"The images of {spec.data.source} have changed since the run in "
                f"{self.folder.path} began. Restore them, or choose another folder with --out."
            )
        layout = Layout(tuple(notes["layout"]))
        return spec.learner.restore(config, setup, layout, state), Position(**notes["position"])

    def _learn(self, step: Step) -> None:
        position = self.position
        batch = step.batch.to(self.device)
        if self.spec.run.test_then_train and batch.phase == "online" and not batch.epoch:
            position.tested_right += self.evaluator.count_right(batch)
            position.tested_images += len(batch)
        values = self._train(step, batch)
        self.last_trained = batch if values else None
        position.step += 1
        position.images += len(batch)
        for name, value in values.items():
            if not math.isfinite(value):
                raise FloatingPointError(f"the {name} loss is")
        self.tensorboard.add_losses(position.images, values)
        if position.step % _LOG_LOSSES_EVERY == 0:
            self.folder.log("losses", step=position.step, images=position.images, losses=values)
        every = self.spec.run.evaluate_every if batch.phase == "online" else None
        periodic = every is not None and position.images % every < len(batch)
        if periodic or step.ends_task:
            position.due = CurvePoint(
                images=position.images,
                task=step.task,
                ends_task=step.ends_task,
                periodic=periodic,
                accuracy=[],
                task_accuracy=[],
            )
        self._tell("step", step.task, batch=batch, losses=values)

    def _train(self, step: Step, batch: Batch) -> dict[str, float]:
        """The stream does not wait: a batch is lost if the learner is a whole batch behind."""
        learner, position, budget = self.learner, self.position, self.spec.budget
        timed = budget.flops_per_image is not None and batch.phase == "online"
        allowance = (budget.flops_per_image or 0) * len(batch)
        skips = timed and position.flops_owed >= allowance
        flops_before = position.train_flops
        with self._metered():
            calls.grow(learner, step.layout)
            count_user_layers(learner)  # a method may add a module at any step
            losses = {} if skips else learner.observe(batch)
            if step.ends_task:
                calls.end_task(learner, step.task)
        if timed:
            spent = position.train_flops - flops_before
            position.flops_owed = max(0.0, position.flops_owed + spent - allowance)
            if skips:
                position.skipped_images += len(batch)
        position.stored_images = max(position.stored_images, learner.stored_images())
        if budget.images is not None and position.stored_images > budget.images:
            raise InputError(
                f"{learner.name} stores {position.stored_images} images, over budget.images="
                f"{budget.images}. The budget sets method.memory_size or method.memory_per_task; "
                "a method with other memory settings must override fit_budget."
            )
        return calls.loss_values(learner, losses)

    @contextmanager
    def _metered(self) -> Iterator[None]:
        started, cpu_started = time.perf_counter(), time.process_time()
        with flops.counting() as tally, machine.training_precision(self.spec.run, self.device):
            yield
        self.position.train_seconds += time.perf_counter() - started
        self.position.train_cpu_seconds += time.process_time() - cpu_started
        self.position.train_flops += tally.flops

    def _evaluate_if_due(self) -> None:
        point = self.position.due
        if point is None:
            return
        scenario = self.spec.scenario
        first = 1 if scenario.pretrain_epochs else 0
        scores = self.evaluator.evaluate(point["task"], first, scenario.name == "si-blurry")
        point["accuracy"], point["task_accuracy"] = scores.by_task, scores.within_task
        point["overall"], self.position.class_accuracy = scores.overall, scores.by_class
        if point["ends_task"] and self.spec.run.record_embeddings:
            recorded = record_embeddings(self.folder.path, self.evaluator, point["task"])
            if not recorded and not any(past["ends_task"] for past in self.position.curve):
                warn(f"{self.learner.name} gives no embeddings to record.")
        self.tensorboard.add_evaluation(point)
        self.position.curve.append(point)
        self.position.due = None
        self.folder.log("evaluation", step=self.position.step, **point)
        average = scores.overall if scenario.name == "si-blurry" else mean(scores.by_task)
        if point["ends_task"] and average is not None:
            note(
                f"{self.learner.name} after task {point['task'] + 1}/{self.tasks.layout.tasks}: "
                f"{average:.1f}% on the tasks so far",
                self.quiet,
            )
        self._tell("evaluation", point["task"], accuracy=list(point["accuracy"]))

    def _tell(self, kind: Literal["step", "evaluation"], task: int, **details: Any) -> None:
        if self.callback is None:
            return
        step, images = self.position.step, self.position.images
        details |= {"folder": self.folder.path, "settings": self.settings}
        try:
            with evaluating(self.learner):  # so that a probe moves no running statistics
                self.callback(Event(kind, self.learner, step, images, task, **details))
        except BaseException:
            self._save()  # a callback may raise to stop the run
            raise

    def _save_if_needed(self) -> None:
        if self.stop.signal is not None:
            self._save()
            self.folder.log("stop", step=self.position.step)
            note(f"Saved at batch {self.position.step}. The same command resumes.", self.quiet)
            self.stop.stop()
        now = time.monotonic()
        next_chance = now + (now - self.checked_at)
        if next_chance - self.saved_at >= self.spec.run.checkpoint_seconds:
            self._save()
        self.checked_at = time.monotonic()

    def _save(self, last: bool = False) -> None:
        position = self.position
        peaks = (position.peak_memory_bytes, machine.peak_memory_bytes())
        position.peak_memory_bytes = max(filter(None, peaks), default=None)
        if position.step == self.saved_step and not last:
            return
        self.saved_at = time.monotonic()
        state = self.learner.state_dict()
        # A last step can overflow the weights while its own loss was still finite.
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise FloatingPointError("the weights are")
        if (batch := self.last_trained) is not None:  # or leave them finite, but far too large
            self.evaluator.logits(batch.images[:2], batch.task)
        notes = {
            "fingerprint": self.fingerprint,
            "image_size": self.tasks.image_size,
            "tasks": self.task_classes,
            "classes": self.tasks.class_names,
            "layout": self.learner.layout.task_sizes,
            "position": asdict(position),
        }
        self.tensorboard.flush()  # what precedes a checkpoint is never logged again
        self.folder.save_checkpoint(self.learner, notes, whole=last)
        self.saved_step = position.step
