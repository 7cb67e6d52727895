"""Tiny learners that each break one part of the contract. New processes import them from here."""

from dataclasses import replace

import torch
from torch import nn

from everlearn import Learner
from everlearn.core.seeding import generator
from everlearn.nn.head import Head
from everlearn.nn.network import standardise
from everlearn.optim.optimizer import Optimizer


class Linear(Learner):
    """Keeps the contract."""

    rate = 0.01

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.head = Head(3 * setup.image_size**2, setup.seed)

    def grow(self, layout):
        super().grow(layout)
        self.head.grow(layout.classes)

    def forward(self, images, task=None):
        return self.within(self.head(standardise(images).flatten(1)), task)

    def observe(self, batch):
        loss = self.cross_entropy(Linear.forward(self, batch.images), batch)
        return Optimizer(self.rate).minimize({"stream": loss}, list(self.head.parameters()))


class NeverTrainsItsProjector(Linear):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.projector = Head(2, setup.seed)
        self.projector.grow(1)


class NeverTrainsAPartOfItsNetwork(Linear):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.net = nn.ModuleDict({"used": nn.Linear(1, 1), "unused": nn.Linear(1, 1)})

    def observe(self, batch):
        self.net.used.bias.data += 1
        return super().observe(batch)


class Guesses(Linear):
    def observe(self, batch):
        order = torch.randperm(len(batch), generator=generator(int(batch.images.sum())))
        return super().observe(replace(batch, labels=batch.labels[order]))


class StopsLearning(Linear):
    def end_task(self, task):
        self.rate = -0.01 if task == 2 else self.rate


class ForgetsAtTheEnd(Linear):
    def end_task(self, task):
        self.head.weight.data.zero_()


class ShakenByAnEarlyEnd(Linear):
    """Keeps the contract, but a task must last 15 batches to survive its end."""

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.register_buffer("batches", torch.tensor(0))

    def observe(self, batch):
        self.batches += 1
        return super().observe(batch)

    def end_task(self, task):
        if self.batches < 15:
            self.head.weight.data.zero_()
        self.batches.zero_()


class HiddenCounter(Linear):
    def observe(self, batch):
        self.rate *= 0.99
        return super().observe(batch)


class HiddenTensor(Linear):
    def end_task(self, task):
        self.kept = {"weights": [self.head.weight.detach().clone()]}


class GlobalRandomness(Linear):
    def observe(self, batch):
        return super().observe(batch[torch.randperm(len(batch))])


class LearnsFromEvaluation(Linear):
    def forward(self, images, task=None):
        self.head.bias.data += 1e-6
        return super().forward(images, task)


class NeedsCompanions(Linear):
    def forward(self, images, task=None):
        return super().forward(images, task) + len(images)


class ReplacesItsHead(Linear):
    def grow(self, layout):
        super().grow(layout)
        self.head.weight = nn.Parameter(self.head.weight.detach())


class ForgetsOnGrowth(Linear):
    def grow(self, layout):
        super().grow(layout)
        self.head.weight.data *= 0.5
