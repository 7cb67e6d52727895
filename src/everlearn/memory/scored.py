"""A memory in which redundant images make way for novel ones."""

import torch
from torch import Tensor

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.core.seeding import RandomStream
from everlearn.memory.slots import Slots


class Scored(Slots):
    """Each image has a score from 0 up. The higher it is, the sooner the image is replaced."""

    scores: Tensor

    def __init__(self, capacity: int, image_size: int, seed: int) -> None:
        super().__init__(capacity, image_size, seed, keeps_logits=False)
        self.register_buffer("scores", torch.zeros(capacity))
        self.eviction = RandomStream(seed, "eviction")
        self.grow(Layout())

    @property
    def room(self) -> int:
        return self.capacity - len(self)

    def add(self, batch: Batch, scores: Tensor) -> None:
        """Fill the free slots. Each image left over challenges a stored one."""
        free = range(len(self), min(len(self) + len(batch), self.capacity))
        self._put({slot: row for row, slot in enumerate(free)}, batch, scores)
        if len(free) < len(batch) and self.capacity:
            batch, scores = batch[len(free) :], scores[len(free) :]
            self._put(self._winners(scores.cpu()), batch, scores)

    def _winners(self, challengers: Tensor) -> dict[int, int]:
        """The slots that are lost, and to which challenger."""
        generator, stored = self.eviction.roll(), self.scores.cpu()
        count = min(len(challengers), self.capacity)
        # The floor lets a draw succeed when too few scores are above zero.
        victims = torch.multinomial(stored + 1e-12, count, generator=generator)
        luck = torch.rand(count, generator=generator)
        wins = luck * (stored[victims] + challengers[:count]) <= stored[victims]
        return {slot: row for row, slot in enumerate(victims.tolist()) if wins[row]}

    def _put(self, rows: dict[int, int], batch: Batch, scores: Tensor) -> None:
        self.write(rows, batch)
        scores = scores.to(self.scores)
        self.scores[self._index(list(rows))] = scores[self._index(list(rows.values()))]
