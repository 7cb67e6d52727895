import copy

import pytest
import torch
from torch import nn

from everlearn.core import flops
from everlearn.nn.conv import Conv
from everlearn.nn.user_layers import count_user_layers


class Bilinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix, self.linear = nn.Parameter(torch.ones(4, 3)), nn.Linear(3, 2)

    def forward(self, x):
        return self.linear(x @ self.matrix)


@pytest.fixture
def owner():
    mixed = nn.Sequential(Conv(1, 2, 1), nn.Flatten(), nn.Linear(8, 5))
    owner = nn.ModuleDict({"own": Bilinear(), "mixed": mixed})
    count_user_layers(owner)
    count_user_layers(owner)
    return owner


def cost(layer, *shape):
    with flops.counting() as tally:
        output = layer(torch.ones(shape))
        if output.requires_grad:
            torch.autograd.grad(output.sum(), list(layer.parameters()))
    return tally.flops


def test_each_product_counts_once_and_twice_more_backwards(owner):
    for rows in (7, 7, 1):
        assert cost(owner.own, rows, 4) == 3 * 2 * rows * (4 * 3 + 3 * 2)
    assert cost(owner.own.linear, 1, 3) == 3 * 2 * 3 * 2
    assert cost(owner.mixed, 1, 1, 2, 2) == 3 * 2 * (2 * 4 + 8 * 5)


def test_a_frozen_copy_counts_its_forward_pass(owner):
    assert cost(copy.deepcopy(owner.own).requires_grad_(False), 1, 4) == 2 * (4 * 3 + 3 * 2)


def test_a_failed_call_leaves_no_trace(owner):
    with flops.counting() as tally, torch.no_grad():
        with pytest.raises(RuntimeError):
            owner.own(torch.ones(1, 9))
        owner.own(torch.ones(1, 4))
    assert tally.flops == 2 * (4 * 3 + 3 * 2)
