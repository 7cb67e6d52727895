"""Algorithmic FLOPs: what the textbook form of each layer costs, whichever engine runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass
class Tally:
    flops: int = 0

    def add(self, flops: int) -> None:
        self.flops += flops


_current: ContextVar[Tally | None] = ContextVar("tally", default=None)


@contextmanager
def counting() -> Iterator[Tally]:
    tally = Tally()
    token = _current.set(tally)
    try:
        yield tally
    finally:
        _current.reset(token)


def is_counting() -> bool:
    return _current.get() is not None


@contextmanager
def measuring() -> Iterator[Tally]:
    """Count PyTorch's own operations in the block. It is slow: measure once, then `count`."""
    from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

    def attention(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
        return sdpa_flop_count(query, key, value)

    tally = Tally()
    on_cpu = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention}
    with counting(), FlopCounterMode(display=False, custom_mapping=on_cpu) as counter:
        yield tally
    tally.add(counter.get_total_flops())


def count(flops: int, output: Tensor | None = None, frozen: bool = False) -> None:
    """Record a forward pass, and twice as much for each backward pass through `output`.

    Only convolutions and matrix products count, at 2 FLOPs a multiply-add. A backward pass through
    `frozen` weights finds no gradients for them, so it costs as much as the forward pass.
    """
    tally = _current.get()
    if tally is None:
        return
    tally.add(flops)
    if output is not None and output.requires_grad:
        output.register_hook(lambda _: tally.add(flops if frozen else 2 * flops))
