"""Chaudhry et al., "On tiny episodic memories in continual learning", 2019."""

from pydantic import NonNegativeFloat, PositiveInt

from everlearn.core.batch import Batch
from everlearn.core.layout import WITH_BOUNDARIES, Layout
from everlearn.learner.base import Losses, Setup
from everlearn.learner.sgd import MemorySize, ReplayLearner
from everlearn.losses.relations import RelationConfig, Relations
from everlearn.memory.ring import Ring
from everlearn.methods.registry import register


@register("er-ring")
class ErRing(ReplayLearner):
    """Experience replay from the latest images of each earlier task."""

    class Config(RelationConfig, ReplayLearner.Config):
        updates: PositiveInt = 2
        memory_per_task: MemorySize = 50
        """Images kept of each task."""
        relation_weight: NonNegativeFloat = 0.0

    scenarios = WITH_BOUNDARIES

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.relations = Relations(config, setup.seed, self.multi_head)

    def build_memory(self) -> Ring:
        return self.ring(self.config.memory_per_task)

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self.relations.grow(layout, self.memory)

    def observe(self, batch: Batch) -> Losses:
        self.memory.add(batch)
        stream = self.net.encode(batch.images)
        for _ in self.updates(batch):
            past = self.memory.sample(self.config.replay_size, before=batch.task)
            pairs = self.relations.draw(self.memory)
            views = self.views(past, *map(self.memory.read, pairs.anchors.values()))
            new_logits, past_logits, *anchor_logits = self.net.forward_groups(stream, *views)
            losses = self.step(
                {
                    "stream": self.cross_entropy(new_logits, batch),
                    "replay": self.cross_entropy(past_logits, past),
                    "relation": self.relations.loss(pairs, anchor_logits),
                }
            )
        return losses

    def end_task(self, task: int) -> None:
        self.relations.record_tasks(self.memory, task + 1, self.teacher_logits)
