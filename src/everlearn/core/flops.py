"""Algorithmic FLOPs: what the textbook form of each layer costs, whichever engine runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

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


def count(flops: int, output: Tensor | None = None) -> None:
    """Record a forward pass, and twice as much for each backward pass through `output`.

    Only convolutions and matrix products count, at 2 FLOPs a multiply-add.
    """
    tally = _current.get()
    if tally is None:
        return
    tally.add(flops)
    if output is not None and output.requires_grad:
        output.register_hook(lambda _: tally.add(2 * flops))
