"""Tiny learners and batches for the tests of the replay methods."""

import torch

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.core.seeding import generator
from everlearn.methods.registry import build_learner

SIZE = 16


def tiny(name, scenario="class-incremental", tasks=(2, 2), model=None, size=SIZE, **method):
    model = {"width": 4, **(model or {})}
    learner = build_learner(name, scenario, method=method, model=model, image_size=size)
    learner.grow(Layout((sum(tasks),) if scenario == "task-free" else tasks))
    return learner


def noise(labels, task=None, seed=0, size=SIZE, **fields):
    shape = (len(labels), 3, size, size)
    images = torch.randint(256, shape, generator=generator(seed, *labels), dtype=torch.uint8)
    return Batch(images, torch.tensor(labels), task, **fields)


def two_tasks(learner):
    """Two batches of classes 0 and 1, then one of classes 2 and 3. Returns the last losses."""
    told = learner.setup.scenario != "task-free"
    for seed in range(2):
        learner.observe(noise([0, 1] * 3, 0 if told else None, seed))
    if told:
        learner.end_task(0)
    return learner.observe(noise([2, 3] * 3, 1 if told else None))


def weights(module):
    return {name: weight.detach().clone() for name, weight in module.named_parameters()}


def state(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def changed(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


def spy(owner, name):
    """Record each call of a method as (arguments, result)."""
    calls, real = [], getattr(owner, name)

    def recording(*arguments):
        calls.append((arguments, real(*arguments)))
        return calls[-1][1]

    setattr(owner, name, recording)
    return calls
