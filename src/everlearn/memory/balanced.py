"""Memories that keep as near to the same number of images of each class as they can."""

from collections import Counter

import torch

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.core.state import Counters
from everlearn.memory.slots import Slots


class Balanced(Slots):
    """GDumb's greedy sampler, which keeps the first images of a class."""

    def __init__(self, capacity: int, image_size: int, seed: int) -> None:
        super().__init__(capacity, image_size, seed, keeps_logits=False)

    def add(self, batch: Batch) -> None:
        if batch.epoch or not self.capacity:
            return
        generator, stored, rows = self.dice.roll(), self.labels[: len(self)].tolist(), {}
        for row, label in enumerate(batch.labels.tolist()):
            if (slot := self.slot_for(label, stored, generator)) is not None:
                stored[slot : slot + 1] = [label]
                rows[slot] = row
        self.write(rows, batch)

    def slot_for(self, label: int, stored: list[int], generator: torch.Generator) -> int | None:
        """Admit an image whose class is new or below its quota. The largest class makes room."""
        sizes = Counter(stored)
        if label in sizes and sizes[label] >= self.capacity // len(sizes):
            return None
        if len(stored) < self.capacity:
            return len(stored)
        slots = _slots_of(max(sorted(sizes), key=sizes.__getitem__), stored)
        return slots[int(torch.randint(len(slots), (), generator=generator))]


class BalancedReservoir(Balanced):
    """Each class's images are a uniform sample of that class."""

    def __init__(self, capacity: int, image_size: int, seed: int) -> None:
        super().__init__(capacity, image_size, seed)
        self.seen = Counters()

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.seen.pad(layout.classes)

    def slot_for(self, label: int, stored: list[int], generator: torch.Generator) -> int | None:
        self.seen.values[label] += 1
        if (slot := super().slot_for(label, stored, generator)) is not None:
            return slot
        slots = _slots_of(label, stored)
        place = int(torch.randint(self.seen.values[label], (), generator=generator))
        return slots[place] if place < len(slots) else None


def _slots_of(label: int, stored: list[int]) -> list[int]:
    return [slot for slot, held in enumerate(stored) if held == label]
