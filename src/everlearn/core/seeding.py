"""Randomness that derives from a seed and a purpose, never from a global generator."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from everlearn.core.state import Counter


def derive_seed(seed: int, *purpose: str | int) -> int:
    digest = hashlib.sha256("/".join(map(str, (seed, *purpose))).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def generator(seed: int, *purpose: str | int) -> torch.Generator:
    """A CPU generator, so that draws are the same on every device."""
    return torch.Generator().manual_seed(derive_seed(seed, *purpose))


@contextmanager
def seeded(seed: int, *purpose: str | int) -> Iterator[None]:
    """Seed PyTorch's own initialisers inside the block, and leave the global state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, *purpose))
        yield


class RandomStream(nn.Module):
    """Fresh randomness for one purpose. Its whole state is the number of rolls so far."""

    def __init__(self, seed: int, purpose: str) -> None:
        super().__init__()
        self.seed, self.purpose = seed, purpose
        self.rolls = Counter()

    def roll(self) -> torch.Generator:
        self.rolls.value += 1
        return generator(self.seed, self.purpose, self.rolls.value)
