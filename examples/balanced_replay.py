"""A method in one file, outside the package. Run it with `python examples/balanced_replay.py`."""

from typing import Any

import torch
from torch import Tensor

import everlearn
from everlearn import Batch


@everlearn.register("balanced-replay")
class BalancedReplay(everlearn.ReplayLearner):
    """Experience replay in which every class in a step counts equally."""

    class Config(everlearn.ReplayLearner.Config):
        memory_size: int = 200
        """Images kept in all."""

    def build_memory(self) -> Any:
        return self.reservoir(self.config.memory_size)

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        for _ in self.updates(batch):
            past = self.memory.sample(self.config.replay_size)
            logits, past_logits = self.net.forward_groups(batch.images, past.images)
            each = torch.cat(
                [self.image_losses(logits, batch), self.image_losses(past_logits, past)]
            )
            labels = torch.cat([batch.labels, past.labels])
            weights = 1 / labels.bincount()[labels]
            losses = self.step({"balanced": (weights * each).sum() / weights.sum()})
        self.memory.add(batch)
        return losses


if __name__ == "__main__":
    everlearn.check_method(BalancedReplay, "class-incremental")
    results = everlearn.run("demo", method="balanced-replay", settings={"model.width": 8})
    print(f"ACC {results['metrics']['acc']:.1f}")
