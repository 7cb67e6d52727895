"""The storage under every replay memory: numbered slots, each an image and what goes with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn

from everlearn.core.batch import Batch
from everlearn.core.errors import InputError
from everlearn.core.layout import Layout
from everlearn.core.seeding import RandomStream
from everlearn.core.state import Counter, Counters, pad_to, to_device


@dataclass(frozen=True)
class Replay(Batch):
    """Images read from a memory, with the logits recorded for them."""

    logits: Tensor = field(kw_only=True)
    recorded: Tensor = field(kw_only=True)
    """Which of `logits` hold a value: none before they are recorded, and no class added since."""

    def __getitem__(self, rows: slice | Tensor) -> Self:
        return type(self)(
            self.images[rows],
            self.labels[rows],
            logits=self.logits[rows],
            recorded=self.recorded[rows],
        )


class Slots(nn.Module):
    """Subclasses decide where an image goes. All bookkeeping is on the host."""

    images: Tensor
    labels: Tensor
    logits: Tensor
    recorded_classes: Tensor

    def __init__(self, capacity: int, image_size: int, seed: int, keeps_logits: bool) -> None:
        super().__init__()
        self.capacity, self.keeps_logits = capacity, keeps_logits
        self.register_buffer("images", torch.zeros(0, 3, image_size, image_size, dtype=torch.uint8))
        self.register_buffer("labels", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("logits", torch.zeros(0, 0))
        self.register_buffer("recorded_classes", torch.zeros(0, dtype=torch.int64))
        self.writes = Counter()
        self.serials = Counters()  # which write filled each slot; 0 while it is empty
        self.dice = RandomStream(seed, "replay")

    def grow(self, layout: Layout) -> None:
        for column in (self.images, self.labels, self.recorded_classes):
            pad_to(column, self.capacity)
        pad_to(self.logits, self.capacity, layout.classes if self.keeps_logits else 0)
        self.serials.pad(self.capacity)

    def filled(self, start: int = 0, stop: int | None = None) -> list[int]:
        serials = self.serials.values[start:stop]
        return [slot for slot, serial in enumerate(serials, start) if serial]

    def before(self, task: int | None) -> list[int]:
        assert task is None, "only a ring knows the tasks of its images"
        return self.filled()

    def split_at(self, writes: int) -> tuple[list[int], list[int]]:
        """The filled slots that are unchanged since that many `writes`, and the others."""
        slots, serials = self.filled(), self.serials.values
        return [s for s in slots if serials[s] <= writes], [s for s in slots if serials[s] > writes]

    def __len__(self) -> int:
        return len(self.filled())

    def write(self, rows: Mapping[int, int], batch: Batch, logits: Tensor | None = None) -> None:
        """Put image `rows[slot]` of the batch in each slot, dropping all that the slot held."""
        if not rows:  # MPS has refused to fill an empty index
            return
        slots, chosen = self._index(list(rows)), self._index(list(rows.values()))
        self.images[slots] = batch.images[chosen]
        self.labels[slots] = batch.labels[chosen]
        if self.logits.numel():
            self.logits.index_fill_(0, slots, 0)
        self.recorded_classes.index_fill_(0, slots, 0)
        for slot in rows:
            self.writes.value += 1
            self.serials.values[slot] = self.writes.value
        if logits is not None:
            self.record(list(rows), logits[chosen])

    def record(self, slots: Sequence[int], logits: Tensor) -> None:
        """Keep raw logits, for the first `logits.shape[1]` classes, beside these slots' images."""
        if not self.keeps_logits:
            raise InputError("This memory has no room for logits. Build it with keeps_logits=True.")
        if not slots:
            return
        index = self._index(slots)
        self.logits[index, : logits.shape[1]] = logits.detach().to(self.logits.dtype)
        self.recorded_classes.index_fill_(0, index, logits.shape[1])

    def read(self, slots: Sequence[int]) -> Replay:
        index = self._index(slots)
        classes = torch.arange(self.logits.shape[1], device=index.device)
        recorded = classes < self.recorded_classes[index, None]
        return Replay(
            self.images[index], self.labels[index], logits=self.logits[index], recorded=recorded
        )

    def draw(self, count: int, slots: Sequence[int]) -> Replay:
        """Up to `count` of these slots, without replacement. It may be empty."""
        picks = torch.randperm(len(slots), generator=self.dice.roll())[:count]
        return self.read([slots[pick] for pick in picks.tolist()])

    def sample(self, count: int, before: int | None = None) -> Replay:
        """Up to `count` stored images. A ring can leave out the tasks from `before` on."""
        return self.draw(count, self.before(before))

    def _index(self, slots: Sequence[int]) -> Tensor:
        return to_device(torch.tensor(slots, dtype=torch.int64), self.images.device)
