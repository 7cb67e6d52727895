"""Training that is afterwards taken back, in part or whole."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from everlearn.optim.gradients import trainable


@contextmanager
def rollback(*modules: nn.Module, keep: float = 0) -> Iterator[None]:
    """Undo the block's changes to weights and running statistics, except for the share `keep`.

    A share of 0 restores the modules exactly. Any other leaves integer counters as they end.
    """
    live = [*trainable(*modules), *(buffer for module in modules for buffer in module.buffers())]
    before = [tensor.detach().clone() for tensor in live]
    yield
    with torch.no_grad():
        for tensor, old in zip(live, before, strict=True):
            if not keep:
                tensor.copy_(old)
            elif tensor.is_floating_point():
                tensor.lerp_(old, 1 - keep)
