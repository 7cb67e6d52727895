"""One network for each task: no forgetting, and no transfer."""

from contextlib import nullcontext
from typing import Any, cast

from torch import Tensor, nn

from everlearn.core.batch import Batch
from everlearn.core.seeding import derive_seed
from everlearn.core.state import Counter
from everlearn.learner.base import Losses, Setup
from everlearn.learner.per_task import PerTaskLearner
from everlearn.learner.sgd import Rate
from everlearn.methods.registry import register
from everlearn.nn.network import Images, Network
from everlearn.nn.weights import from_saved_state


class Networks(nn.Module):
    """They share nothing that trains. A frozen encoder is kept once, in the first."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup
        self.of_task = nn.ModuleList([Network(setup.model, setup.image_size, setup.seed)])

    def __getitem__(self, task: int) -> Network:
        return cast(Network, self.of_task[task])

    def grow_tasks(self, tasks: int) -> None:
        model, size, seed = self.setup.model, self.setup.image_size, self.setup.seed
        encoder = self[0].encoder
        shared = encoder is None or not encoder.trainable
        for task in range(len(self.of_task), tasks):
            with from_saved_state() if shared else nullcontext():
                network = Network(model, size, derive_seed(seed, "network", task))
            if shared:
                network.encoder = None
            self.of_task.append(network.to(self[0].head.weight).train(self.training))

    def grow(self, classes: int) -> None:
        for task in range(len(self.of_task)):
            self[task].grow(classes)

    def encode(self, images: Tensor) -> Images:
        return self[0].encode(images)

    def embed(self, images: Tensor, task: int) -> Tensor:
        return self[task].features_groups(self.encode(images))[0]

    def classify(self, features: Tensor, task: int) -> Tensor:
        return self[task].head(features)

    def start_from_first(self, task: int) -> None:
        first = self[0].state_dict()
        self[task].load_state_dict({name: first[name] for name in self[task].state_dict()})


@register("independent")
class Independent(PerTaskLearner):
    """A separate network for each task, so that nothing is forgotten and nothing is shared."""

    class Config(PerTaskLearner.Config):
        lr: Rate = 0.01

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.pretrained, self.latest_task = Counter(), Counter()

    def build_network(self) -> Any:
        return Networks(self.setup)

    def observe(self, batch: Batch) -> Losses:
        assert batch.task is not None
        self.pretrained.value |= batch.phase == "pretrain"
        if batch.task > self.latest_task.value:
            self.latest_task.value = batch.task
            if self.pretrained.value:
                self.net.start_from_first(batch.task)
        network, stream = self.net[batch.task], self.net.encode(batch.images)
        for _ in self.updates(batch):
            losses = self.step({"stream": self.cross_entropy(network(stream), batch)})
        return losses
