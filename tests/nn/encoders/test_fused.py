import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from timm.layers import Conv2dSame
from torch import nn

from everlearn.nn.encoders.frozen_conv import FusedConv
from everlearn.nn.encoders.fused import fuse


@pytest.fixture(autouse=True)
def frozen():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def used_norm(channels):
    norm = nn.BatchNorm2d(channels).eval()
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.uniform_(0.5, 1.5)
    return norm


@settings(max_examples=100)
@given(
    kind=st.sampled_from([nn.Conv2d, Conv2dSame]),
    size=st.tuples(*[st.sampled_from([1, 2, 3, 6])] * 2),
    kernel=st.sampled_from([1, 3, 5]),
    stride=st.integers(1, 2),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 1, 4]),
    bias=st.booleans(),
)
def test_a_fused_convolution_equals_its_layers(kind, size, kernel, stride, dilation, groups, bias):
    conv = kind(4, 8, kernel, stride, dilation * (kernel // 2), dilation, groups, bias)
    network = nn.Sequential(conv, used_norm(8), nn.ReLU6())
    fused, x = fuse(network), 5 * torch.randn(3, 4, *size)
    assert [type(part) for part in fused.children()] == [FusedConv]
    torch.testing.assert_close(fused(x), network(x), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("size", [(4, 4), (9, 13)])
def test_wide_convolutions_on_many_images(size):
    network = nn.Sequential(nn.Conv2d(64, 72, 3, padding=1), used_norm(72))
    x = torch.randn(70, 64, *size)
    torch.testing.assert_close(fuse(network)(x), network(x), atol=1e-4, rtol=1e-4)


class Block(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.conv, self.other = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1)
        self.norm, self.relu, self.wiring = used_norm(4), nn.ReLU(), wiring

    def forward(self, x):
        return self.wiring(self, x)


WIRINGS = {
    "shortcut": lambda m, x: m.relu(m.norm(m.conv(x)) + x),
    "projected shortcut": lambda m, x: m.relu(m.norm(m.conv(x)) + m.other(x)),
    "sum after the activation": lambda m, x: m.relu(m.conv(x)) + x,
    "norm after the sum": lambda m, x: m.norm(m.conv(x) + x),
    "a second reader": lambda m, x: [y := m.conv(x), m.relu(m.norm(y))],
    "a layer used twice": lambda m, x: m.conv(m.relu(m.norm(m.conv(x)))),
    "a sum that broadcasts": lambda m, x: m.other(x.mean((2, 3), keepdim=True)) + x,
    "a branch on values": lambda m, x: m.conv(x) if x.sum() > 0 else m.other(x),
}


@pytest.mark.parametrize("wiring", WIRINGS)
def test_fusing_respects_the_wiring_and_leaves_the_network_alone(wiring):
    network, x = Block(WIRINGS[wiring]), torch.randn(2, 4, 5, 5)
    expected, names = network(x), list(network.state_dict())
    torch.testing.assert_close(fuse(network)(x), expected)
    torch.testing.assert_close(network(x), expected, atol=0, rtol=0)
    assert list(network.state_dict()) == names


def test_hooks_are_not_fused_away():
    network = nn.Sequential(nn.Conv2d(1, 1, 1))
    network[0].register_forward_hook(lambda *_: torch.tensor(7))
    assert fuse(network)(torch.zeros(1, 1, 1, 1)) == 7
