"""GDumb's greedy sampler: as near to the same number of images of each class as it can get."""

from collections import Counter

import torch

from everlearn.core.batch import Batch
from everlearn.memory.slots import Slots


class Balanced(Slots):
    def __init__(self, capacity: int, image_size: int, seed: int) -> None:
        super().__init__(capacity, image_size, seed, keeps_logits=False)

    def add(self, batch: Batch) -> None:
        """Admit each image whose class is new or below its quota. The largest class makes room."""
        if batch.epoch or not self.capacity:
            return
        generator, stored = self.dice.roll(), self.labels[: len(self)].tolist()
        sizes, rows = Counter(stored), {}
        for row, label in enumerate(batch.labels.tolist()):
            if label in sizes and sizes[label] >= self.capacity // len(sizes):
                continue
            if len(stored) < self.capacity:
                slot = len(stored)
                stored.append(label)
            else:
                largest = max(sorted(sizes), key=sizes.__getitem__)
                slots = [slot for slot, held in enumerate(stored) if held == largest]
                slot = slots[int(torch.randint(len(slots), (), generator=generator))]
                stored[slot] = label
                sizes -= Counter([largest])
            sizes[label] += 1
            rows[slot] = row
        self.write(rows, batch)
