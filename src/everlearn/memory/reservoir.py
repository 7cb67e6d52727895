"""A uniform sample of the whole stream, in a fixed number of slots."""

import torch
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.core.seeding import Dice
from everlearn.core.state import Counter
from everlearn.memory.slots import Replay, Slots


class Reservoir(Slots):
    def __init__(
        self, capacity: int, image_size: int, seed: int, keeps_logits: bool = False
    ) -> None:
        super().__init__(image_size, seed, keeps_logits)
        self.capacity = capacity
        self.seen = Counter()
        self.eviction = Dice(seed, "eviction")

    def grow(self, layout: Layout) -> None:
        self.allocate(self.capacity, layout)

    def add(self, batch: Batch, logits: Tensor | None = None) -> list[int]:
        """Offer each image a place, and return the slots that the batch took."""
        if batch.epoch:
            return []
        generator = self.eviction.roll()
        rows = {}
        for row in range(len(batch)):
            slot = self.seen.value
            self.seen.value += 1
            if slot >= self.capacity:
                slot = int(torch.randint(self.seen.value, (), generator=generator))
            if slot < self.capacity:
                rows[slot] = row
        self.write(rows, batch, logits)
        return list(rows)

    def sample(self, count: int) -> Replay:
        return self.draw(count, range(min(self.seen.value, self.capacity)))
