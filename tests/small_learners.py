"""Tiny learners and batches, for tests of a method's own algorithm."""

import timm
import torch
from safetensors.torch import save_file

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.methods.registry import build_learner
from everlearn.testing.easy_stream import easy_images, task_labels

SIZE = 16


def small(name, scenario="task-incremental", *, tasks=3, model=None, size=SIZE, **method):
    """A learner of width 4, with `tasks` tasks of two classes declared."""
    model = {"width": 4, **(model or {})}
    learner = build_learner(name, scenario, method=method, model=model, image_size=size)
    learner.grow(Layout((2,) * tasks))
    return learner


def easy_batch(task, index=0, size=SIZE, **fields):
    labels = task_labels(task)
    return Batch(easy_images(labels, size, task, index), labels, task, **fields)


def learn(learner, task, batches=2):
    size = learner.setup.image_size
    for index in range(batches):
        learner.observe(easy_batch(task, index, size, progress=index / max(batches - 1, 1)))
    learner.end_task(task)


def copy_state(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def changed(module, before):
    """The names in the module's state that differ from `before`."""
    return {name for name, now in module.state_dict().items() if not torch.equal(now, before[name])}


def flat_weights(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def tiny_encoder(folder):
    """Model settings for an encoder with made-up weights."""
    name, file = "test_resnet", folder / "encoder.safetensors"
    torch.manual_seed(0)
    state = timm.create_model(name, num_classes=0).state_dict()
    for tensor in state.values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1)
    save_file(state, file)
    return {"encoder": name, "encoder_weights": str(file)}
