import copy
import math
from typing import get_args

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from everlearn.core.errors import InputError
from everlearn.kernels.joined import join, swap_axes
from everlearn.kernels.normalise import normalise
from everlearn.nn.config import NormName
from everlearn.nn.norms import SPN, make_norm, swap_batch_norms

NORMS = get_args(NormName)


def maps(*shape):
    generator = torch.Generator().manual_seed(0)
    return 2 * torch.randn(shape or (4, 6, 3, 5), generator=generator, dtype=torch.float64) + 1


def layer(name, channels=6, **values):
    norm = make_norm(name, channels).double()
    for key, value in values.items():
        getattr(norm, key).data.copy_(torch.as_tensor(value, dtype=torch.float64))
    return norm


def batch_norm(x):
    return F.batch_norm(x, None, None, training=True)


def fast(norm, groups):
    sizes = tuple(map(len, groups))
    return swap_axes(normalise(join(groups), sizes, norm.scale_shift, None, relu=False))


def test_spn_follows_equations_5_and_6():
    x, gamma, beta = maps(3, 4, 2, 2), [1.5, 0.5, 2.0, -1.0], [0.1, 0.2, 0.3, 0.4]
    logits = {"mean_logits": [math.log(3), 0], "var_logits": [0, math.log(4)]}
    a, want = x.numpy(), np.empty((3, 4, 2, 2))
    for image, channel in np.ndindex(3, 4):
        if channel < 2:
            mean, var = a[:, channel].mean(), a[:, channel].var()
        else:
            mean = 0.75 * a[image, channel].mean() + 0.25 * a[image, 2:].mean()
            var = 0.2 * a[image, channel].var() + 0.8 * a[image, 2:].var()
        standard = (a[image, channel] - mean) / math.sqrt(var + 1e-5)
        want[image, channel] = gamma[channel] * standard + beta[channel]
    spn = layer("spn", 4, weight=gamma, bias=beta, **logits)
    assert_close(spn(x), torch.from_numpy(want))
    assert_close(spn.running_mean, 0.1 * x[:, :2].mean((0, 2, 3)))
    assert_close(fast(spn, [x]), torch.from_numpy(want))


def test_bn_equals_pytorch_in_training_and_evaluation():
    ours, theirs, x = layer("bn"), nn.BatchNorm2d(6).double(), maps()
    assert_close(ours(x), theirs(x))
    assert_close(ours.eval()(x), theirs.eval()(x))


def test_one_value_a_channel_gives_the_shift_and_keeps_the_running_variance():
    norm, x = layer("bn", 2, bias=[3, 4]), torch.tensor([10.0, 20.0]).double().view(1, 2, 1, 1)
    assert norm(x).flatten().tolist() == [3, 4]
    assert norm.running_mean.tolist() == pytest.approx([1, 2])
    assert norm.running_var.tolist() == [1, 1]


def test_brn_starts_as_bn():
    assert_close(layer("brn")(maps()), batch_norm(maps()))


def test_unclipped_brn_trains_as_it_evaluates():
    norm, x = layer("brn", images_seen=10**6), maps()
    before = norm.eval()(x)
    assert_close(norm.train()(x), before)
    assert_close(norm.running_mean, 0.01 * x.mean((0, 2, 3)))


@pytest.mark.parametrize(("seen", "r", "d"), [(5000, 1.5, 0.5), (10**6, 3, 5)])
def test_brn_limits_relax_with_the_images_seen(seen, r, d):
    norm, x = layer("brn", images_seen=seen), 100 * maps() + 500
    assert_close(norm(x), r * batch_norm(x) + d)
    assert norm.images_seen == seen + 4


def test_rbn_starts_as_a_multiple_of_bn_and_leaves_its_input():
    x = maps()
    assert_close(layer("rbn")(x), 0.7311 * batch_norm(x), rtol=1e-4, atol=0)
    layer("rbn", centre_weight=1.0)(x)
    assert torch.equal(x, maps())


def test_rbn_centres_and_gates_by_each_image():
    z = batch_norm(maps() + 0.5 * maps().mean((2, 3), keepdim=True))
    want = z * torch.sigmoid(2 * z.mean((2, 3), keepdim=True) + 1)
    assert_close(layer("rbn", centre_weight=0.5, gate_weight=2.0)(maps()), want)


@pytest.mark.parametrize(("place", "name"), list(enumerate(["in", "ln", "bn"])))
def test_one_hot_blends_of_sn_recover_its_parts(place, name):
    logits = 100 * torch.eye(3)[place]
    blend, part = layer("sn", mean_logits=logits, var_logits=logits), layer(name)
    assert_close(blend(maps()), part(maps()))
    assert_close(blend.eval()(maps()), part.eval()(maps()))


def test_cn_ignores_the_scale_of_one_image():
    x = maps(4, 64, 3, 3)
    want = batch_norm(F.group_norm(x, 32))
    x[0] *= 7
    assert_close(layer("cn", 64)(x), want, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "channels", "groups"),
    [("in", 6, 6), ("ln", 6, 1), ("gn", 64, 32), ("gn", 20, 20), ("gn", 40, 20), ("gn", 80, 20)],
)
def test_group_counts(name, channels, groups):
    x = maps(2, channels, 3, 3)
    assert_close(layer(name, channels)(x), F.group_norm(x, groups))


@pytest.mark.parametrize(("name", "groups"), [("bn+in", 4), ("bn+ln", 1)])
def test_split_norms_give_the_odd_channel_to_the_second_half(name, groups):
    x = maps(4, 7, 3, 3)
    want = torch.cat([batch_norm(x[:, :3]), F.group_norm(x[:, 3:], groups)], 1)
    assert_close(layer(name, 7)(x), want)


@pytest.mark.parametrize("name", NORMS)
@settings(max_examples=10)
@example(shape=(2, 1, 1), sizes=[2, 1, 3], training=True)
@given(
    shape=st.tuples(st.sampled_from([2, 5, 40]), st.integers(1, 5), st.integers(1, 5)),
    sizes=st.lists(st.integers(1, 4), min_size=1, max_size=4),
    training=st.booleans(),
)
def test_the_fast_form_equals_the_plain_one(name, shape, sizes, training):
    torch.manual_seed(0)
    start = layer(name, shape[0]).train(training)
    for value in start.state_dict().values():
        value += torch.rand_like(value) if value.is_floating_point() else 4000

    def run(form):
        norm, x = copy.deepcopy(start), maps(sum(sizes), *shape).requires_grad_()
        y = form(norm, x.split(sizes))
        return y, torch.autograd.grad(y.sin().sum(), [x, *norm.parameters()]), norm.state_dict()

    plain = run(lambda norm, groups: torch.cat([norm(group) for group in groups]))
    assert_close(run(fast), plain, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", NORMS)
def test_a_large_mean_costs_no_more_than_the_inputs_own_rounding(name):
    """In float32, the mean square minus the squared mean would be off by a tenth here."""
    x = (maps(6, 4, 8, 8) / 2 + 1000).float()
    want = torch.cat([layer(name, 4)(group.double()) for group in x.split([2, 4])])
    assert_close(fast(make_norm(name, 4), x.split([2, 4])).double(), want, rtol=0, atol=2e-3)


def test_bad_arguments_name_the_cause():
    with pytest.raises(InputError, match="Did you mean 'spn'"):
        make_norm("spnn", 4)
    with pytest.raises(InputError, match="at least 2"):
        SPN(1)


def test_swapping_reaches_nested_layers_and_keeps_what_they_learned():
    net = nn.Sequential(nn.Sequential(nn.BatchNorm2d(6)), nn.BatchNorm2d(6, affine=False)).double()
    net[0][0].weight.data.fill_(2)
    net(maps())
    before = net.eval()[0](maps())
    assert swap_batch_norms(net) is net
    assert type(net[0][0]) is type(net[1]) is SPN
    assert not net[1].training
    assert_close(net[0](maps())[:, :3], before[:, :3])


def test_swapping_keeps_a_shared_layer_shared():
    shared = nn.BatchNorm2d(6)
    net = swap_batch_norms(nn.Sequential(shared, shared, nn.Sequential(shared)))
    assert type(net[0]) is SPN
    assert net[0] is net[1] is net[2][0]


def test_swapping_keeps_the_activation_inside_timms_layers():
    from timm.layers import BatchNormAct2d

    swapped = swap_batch_norms(BatchNormAct2d(6).double(), "ln")
    assert_close(swapped(maps()), F.group_norm(maps(), 1).relu())
