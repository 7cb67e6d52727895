"""A uniform sample of the whole stream, in a fixed number of slots."""

import torch
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.seeding import RandomStream
from everlearn.core.state import Counter
from everlearn.memory.slots import Slots


class Reservoir(Slots):
    def __init__(
        self, capacity: int, image_size: int, seed: int, keeps_logits: bool = False
    ) -> None:
        super().__init__(capacity, image_size, seed, keeps_logits)
        self.seen = Counter()
        self.eviction = RandomStream(seed, "eviction")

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
