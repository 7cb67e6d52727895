"""A ring whose images are kept from training for as long as it holds them."""

from dataclasses import replace

import torch

from everlearn.core.batch import Batch
from everlearn.memory.ring import Ring


class HeldOut(Ring):
    def divert(self, batch: Batch) -> Batch:
        """Take the batch's first image. Return the rest, and any image that it evicted."""
        task = self.task_of(batch)
        if batch.epoch or not self.per_task:
            return batch
        laps, place = divmod(self.seen.values[task], self.per_task)
        evicted = self.read([task * self.per_task + place] if laps else [])
        self.add(batch[:1])
        return replace(
            batch,
            images=torch.cat([evicted.images, batch.images[1:]]),
            labels=torch.cat([evicted.labels, batch.labels[1:]]),
        )
