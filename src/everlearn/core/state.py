"""Pieces of state that live in `state_dict`, and tensors that grow in place."""

import torch
from torch import Tensor, nn


class Counter(nn.Module):
    """An integer that stays on the host, so that reading it never waits for a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.value = 0

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.value)

    def set_extra_state(self, state: Tensor) -> None:
        self.value = int(state)


class Counters(nn.Module):
    """A list of integers that stays on the host. Its length may vary from one save to the next."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[int] = []

    def pad(self, length: int) -> None:
        self.values += [0] * (length - len(self.values))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.values, dtype=torch.int64)

    def set_extra_state(self, state: Tensor) -> None:
        self.values = state.tolist()


def append(tensor: Tensor, more: Tensor, dim: int = 0) -> None:
    """Extend a parameter or buffer in place, so that whoever holds it sees the new entries."""
    longer = torch.cat([tensor.data, more.to(tensor)], dim)
    if tensor.requires_grad:
        tensor.grad = None
        # Only a change of type makes autograd drop the shape it remembers for a parameter.
        tensor.data = longer.new_empty(0, dtype=torch.float16)
    tensor.data = longer


def pad_to(tensor: Tensor, *shape: int, fill: float = 0) -> None:
    """Extend the leading dimensions of a parameter or buffer in place, up to `shape`."""
    for dim, length in enumerate(shape):
        if length > tensor.shape[dim]:
            missing = [*tensor.shape[:dim], length - tensor.shape[dim], *tensor.shape[dim + 1 :]]
            append(tensor, tensor.new_full(missing, fill), dim)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Send host-side draws to the device without waiting for the work queued there."""
    return tensor.to(device, non_blocking=device.type not in ("cpu", "mps"))
