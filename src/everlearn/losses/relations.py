"""Structure-wise distillation (MuFAN, eqs. 2 and 3): keep how tasks' images relate to each other.

A few stored images of each finished task serve as its anchors. The teacher is the network as it
was when they were chosen; only its logits for the anchors are kept.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.layout import Layout
from everlearn.core.seeding import RandomStream
from everlearn.core.settings import Settings
from everlearn.core.state import Counter, Counters, pad_to, to_device
from everlearn.memory.ring import Ring
from everlearn.memory.slots import Slots

Metric = Literal["cosine", "l2", "arccos"]
Base = Literal["consecutive", "first", "last"]


class RelationConfig(Settings):
    relation_weight: NonNegativeFloat = 0.01
    """Weight of the structure-wise distillation loss; 0 turns it off."""
    relation_samples: PositiveInt = 10
    """Images of each task whose relations are kept (N)."""
    relation_pairs: PositiveInt | None = None
    """Task pairs drawn for each step, with the loss rescaled. Unset: all pairs."""
    relation_metric: Metric = "cosine"
    """How two images' embeddings are compared."""
    relation_base: Base = "consecutive"
    """Which task each task is paired with: the one before it, the first or the latest."""
    relation_teacher_temperature: PositiveFloat = 1e-4
    """Softmax temperature of the teacher's relations."""
    relation_student_temperature: PositiveFloat = 2.0
    """Softmax temperature of the student's relations."""


class Draw(NamedTuple):
    """The pairs of one step, their tasks' anchor slots, and the factor that unbiases the sum."""

    pairs: list[tuple[int, int]]
    anchors: dict[int, list[int]]
    scale: float


class Relations(nn.Module):
    teacher: Tensor

    def __init__(self, config: RelationConfig, seed: int, multi_head: bool) -> None:
        super().__init__()
        self.config, self.multi_head = config, multi_head
        self.layout = Layout()
        self.register_buffer("teacher", torch.zeros(0, 0))  # a row for each memory slot
        self.known_classes = Counter()
        # One entry for each anchor. The serial number shows whether it has been evicted since.
        self.tasks, self.slots, self.serials = Counters(), Counters(), Counters()
        self.anchor_dice, self.pair_dice = (
            RandomStream(seed, "anchors"),
            RandomStream(seed, "pairs"),
        )

    def grow(self, layout: Layout, memory: Slots) -> None:
        self.layout = layout
        if self.config.relation_weight:
            pad_to(self.teacher, len(memory.labels), layout.classes)

    def record_tasks(
        self, memory: Ring, finished: int, teacher_logits: Callable[[Sequence[int]], Tensor]
    ) -> None:
        """Choose anchors in the rings of the first `finished` tasks: the same places in each."""
        places = torch.randperm(memory.per_task, generator=self.anchor_dice.roll()).tolist()
        anchors = []
        for task in range(finished):
            filled = memory.of_task(task)
            usable = [filled[place] for place in places if place < len(filled)]
            anchors.append(usable[: self.config.relation_samples])
        self.record(memory, anchors, self.layout.outputs(finished - 1).stop, teacher_logits)

    def record(
        self,
        memory: Slots,
        anchors: list[list[int]],
        known_classes: int,
        teacher_logits: Callable[[Sequence[int]], Tensor],
    ) -> None:
        """Make the present network the teacher. `anchors` lists the slots of each task."""
        if not self.config.relation_weight or len(anchors) < 2:
            return
        self.known_classes.value = known_classes
        self.tasks.values = [task for task, slots in enumerate(anchors) for _ in slots]
        self.slots.values = [slot for slots in anchors for slot in slots]
        self.serials.values = [memory.serials.values[slot] for slot in self.slots.values]
        for slots in filter(None, anchors):
            self.teacher[slots] = teacher_logits(slots).to(self.teacher.dtype)

    def draw(self, memory: Slots) -> Draw:
        anchors: dict[int, list[int]] = {}
        entries = zip(self.tasks.values, self.slots.values, self.serials.values, strict=True)
        for task, slot, serial in entries:
            if memory.serials.values[slot] == serial:
                anchors.setdefault(task, []).append(slot)
        pairs = task_pairs(list(anchors), self.config.relation_base)
        wanted, scale = self.config.relation_pairs, 1.0
        if wanted is not None and wanted < len(pairs):
            scale = len(pairs) / wanted
            picks = torch.randperm(len(pairs), generator=self.pair_dice.roll())[:wanted]
            pairs = [pairs[pick] for pick in picks.tolist()]
        paired = sorted({task for pair in pairs for task in pair})
        return Draw(pairs, {task: anchors[task] for task in paired}, scale)

    def loss(self, draw: Draw, logits: Sequence[Tensor]) -> Tensor:
        """The weighted loss. `logits` holds the student's output for each of `draw.anchors`."""
        config = self.config
        student = dict(zip(draw.anchors, logits, strict=True))
        teacher = {
            task: self.teacher[to_device(torch.tensor(slots), self.teacher.device)]
            for task, slots in draw.anchors.items()
        }
        loss = self.teacher.new_zeros(())
        for pair in draw.pairs:
            target = self._relate(teacher, *pair) / config.relation_teacher_temperature
            present = self._relate(student, *pair) / config.relation_student_temperature
            loss = loss + F.cross_entropy(present, target.softmax(1))
        return config.relation_weight * draw.scale * loss

    def _relate(self, logits: dict[int, Tensor], base: int, other: int) -> Tensor:
        sizes = self.layout.task_sizes
        if self.multi_head and sizes[base] == sizes[other] > 0:
            rows, columns = self.layout.outputs(base), self.layout.outputs(other)
        else:  # the two tasks' own logits would not be vectors of one length
            rows = columns = slice(self.known_classes.value)
        first, second = logits[base][:, rows], logits[other][:, columns]
        # The teacher's low temperature would magnify bfloat16's rounding.
        with torch.autocast(first.device.type, enabled=False):
            dtype = self.teacher.dtype
            return relate(first.to(dtype), second.to(dtype), self.config.relation_metric)


def task_pairs(tasks: list[int], base: Base) -> list[tuple[int, int]]:
    """The terms of eq. 2, 16 or 17. Eq. 17 starts at the second task, as printed."""
    if base == "first":
        return [(tasks[0], task) for task in tasks[1:]]
    if base == "last":
        return [(tasks[-1], task) for task in tasks[1:-1]]
    return [(tasks[index - 1], tasks[index]) for index in range(1, len(tasks))]


def relate(rows: Tensor, columns: Tensor, metric: Metric) -> Tensor:
    """The matrix inside the softmax of eq. 3, 13 or 15."""
    if metric == "l2":
        return torch.linalg.vector_norm(rows[:, None] - columns, dim=2)
    cosines = F.normalize(rows) @ F.normalize(columns).T
    if metric == "arccos":  # whose gradient is infinite at ±1
        return 1 - cosines.clamp(-1 + 1e-6, 1 - 1e-6).arccos() / math.pi
    return cosines
