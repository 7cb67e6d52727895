"""The kernels behind `full_scale.py --compiled` compute what the plain engine does."""

import copy
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from everlearn.core.engine import use_engine
from everlearn.core.flops import counting
from everlearn.kernels import joined
from everlearn.methods.mose.network import Experts
from everlearn.nn.config import ModelConfig

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
SOURCE = Path(__file__).parents[1] / "benchmarks/compiled/__init__.py"
compiled_kernels = runpy.run_path(str(SOURCE))["compiled_kernels"]


def error(values, reference):
    return float((values - reference).norm() / reference.norm())


def convolutions():
    for side, images, before, after, size, stride in [
        (32, 7, 3, 20, 3, 1),
        (8, 31, 20, 20, 3, 1),
        (8, 50, 80, 80, 3, 1),
        (6, 5, 40, 40, 3, 1),
        (8, 5, 20, 40, 3, 2),
        (8, 5, 20, 40, 1, 2),
    ]:
        x = torch.randn(side, side, images, before, requires_grad=before > 3)
        yield x, torch.randn(after, before, size, size, requires_grad=True), stride


def step(net, images):
    with counting() as tally:
        experts = torch.stack(net.experts(images))
        groups = torch.cat(net.features_groups(images[:5], images[5:]))
        (experts.sin().mean() + groups.sin().mean()).backward()
    gradients = [weight.grad.flatten() for weight in net.parameters() if weight.grad is not None]
    statistics = torch.cat([buffer.flatten() for buffer in net.buffers()])
    return experts.detach(), groups.detach(), statistics, torch.cat(gradients), tally.flops


def test_convolutions_and_their_gradients_agree_with_float64():
    torch.manual_seed(0)
    for x, weight, stride in convolutions():
        with compiled_kernels():
            y = joined.conv(x, weight, stride)
        batch, padding = joined.swap_axes(x).double(), weight.shape[-1] // 2
        plain = joined.swap_axes(F.conv2d(batch, weight.double(), None, stride, padding))
        inputs, dy = [x, weight] if x.requires_grad else [weight], torch.randn_like(y)
        ours = y.detach(), *torch.autograd.grad(y, inputs, dy)
        theirs = plain.detach(), *torch.autograd.grad(plain, inputs, dy.double())
        assert max(map(error, ours, theirs)) < 1e-5


@pytest.mark.parametrize("training", [True, False])
def test_moses_network_agrees_with_the_plain_engine(training):
    torch.manual_seed(0)
    net = Experts(ModelConfig(width=20, stem="3x3"), 32, 0, 128).train(training)
    images, reference = torch.rand(13, 3, 32, 32) * 255, copy.deepcopy(net).double()
    with compiled_kernels():
        *ours, gradients, flops = step(net, images)
    with use_engine("plain"):
        *theirs, plain_gradients, plain_flops = step(reference, images.double())
    assert max(map(error, ours, theirs)) < 1e-5
    assert error(gradients, plain_gradients) < 1e-2  # rounding tips a few ReLUs
    assert flops == plain_flops
