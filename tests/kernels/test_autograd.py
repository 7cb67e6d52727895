"""What researchers do with autograd and hooks must work on the default engine too."""

import copy

import pytest
import torch
from small_learners import easy_batch, small, tiny_encoder
from torch import nn

from everlearn.core.engine import use_engine
from everlearn.nn.resnet import ResNet


def second_derivatives(net, images, engine):
    """The gradient of a squared gradient norm, for the weights and the images."""
    net, images = copy.deepcopy(net), images.clone().requires_grad_()
    inputs = [images, *net.parameters()]
    with use_engine(engine):
        loss = torch.cat(net.forward_groups(images.split([12, 8]))).sin().sum()
        grads = torch.autograd.grad(loss, inputs, create_graph=True)
        second = torch.autograd.grad(sum(grad.square().sum() for grad in grads), inputs)
    return torch.cat([each.flatten() for each in (*grads, *second)])


@pytest.mark.parametrize(("norm", "training"), [("bn", True), ("bn", False), ("spn", True)])
def test_second_derivatives_agree_with_the_plain_engine(norm, training):
    torch.manual_seed(0)
    net = ResNet(3, 16, norm, "3x3-pool").double().train(training)  # wide enough for every kernel
    images = torch.randn(20, 3, 18, 18, dtype=torch.float64)
    assert net._joins(images.split([12, 8]))
    auto, plain = (second_derivatives(net, images, engine) for engine in ("auto", "plain"))
    assert (auto - plain).norm() < 1e-7 * plain.norm()


@pytest.mark.parametrize("path", ["", "stem", "blocks.3", "blocks.7.second.norm"])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook"])
def test_hooks_in_the_trunk_see_every_group(path, kind):
    net, seen = ResNet(3, 4, "bn", "3x3"), []
    groups = [torch.randn(size, 3, 16, 16, requires_grad=True) for size in (10, 6)]
    register = getattr(net.get_submodule(path), f"register_{kind}")
    with register(lambda module, inputs, *_: seen.append(len(inputs[0]))):
        torch.cat(net.forward_groups(groups)).sum().backward()
    assert sorted(seen) == [6, 10]
    assert net._joins(groups)  # the fast engine is back


def test_hooks_in_a_frozen_encoder_and_its_pyramid_fire(tmp_path):
    learner, seen = small("finetune", model=tiny_encoder(tmp_path), size=32), set()
    images = easy_batch(0, size=32).images
    learner(images)  # which caches the fast forms
    layers = {part for part in learner.net.encoder.modules() if isinstance(part, nn.Conv2d)}
    for layer in layers:
        layer.register_forward_hook(lambda module, *_: seen.add(module))
    learner(images)
    assert seen == layers
