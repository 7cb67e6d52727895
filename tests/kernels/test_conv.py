import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from everlearn.kernels import joined, winograd
from everlearn.kernels.tiny_maps import tiny_conv
from everlearn.kernels.unfolded import unfolded_conv
from everlearn.kernels.winograd import winograd_conv

sides = st.integers(1, 19)
shapes = st.tuples(sides, sides, st.integers(1, 3), st.integers(1, 4))
tile_sides = st.sampled_from([2, 4, 8])


def draw(shape, out_channels, size):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(shape, generator=generator, dtype=torch.float64)
    return x, torch.randn(out_channels, shape[-1], size, size, generator=generator, dtype=x.dtype)


def plain_conv(x, weight, stride=1):
    y = F.conv2d(joined.swap_axes(x), weight, None, stride, weight.shape[-1] // 2)
    return joined.swap_axes(y)


def with_gradients(function, *inputs):
    inputs = [value.clone().requires_grad_() for value in inputs]
    y = function(*inputs)
    slope = torch.arange(y.numel(), dtype=torch.float64).sin().view(y.shape).to(y.dtype)
    return [y, *torch.autograd.grad(y, inputs, slope)]


@settings(max_examples=100)
@given(shapes, st.tuples(tile_sides, tile_sides), st.integers(1, 3))
def test_winograd_equals_conv2d(shape, tile, together):
    inputs = draw(shape, 3, 3)
    got = with_gradients(lambda x, w: winograd_conv(x, w, tile, together), *inputs)
    torch.testing.assert_close(got, with_gradients(plain_conv, *inputs), rtol=0, atol=1e-9)


def test_tiles_made_again_equal_tiles_kept(monkeypatch):
    def run():
        inputs = draw((11, 13, 2, 3), 4, 3)
        return with_gradients(lambda x, w: winograd_conv(x, w, (8, 4), 2), *inputs)

    kept = run()
    monkeypatch.setattr(winograd, "_MOST_VALUES_KEPT", 0)
    torch.testing.assert_close(run(), kept, rtol=0, atol=0)


@settings(max_examples=100)
@given(shapes, st.sampled_from([1, 3]), st.integers(1, 2))
def test_unfolded_equals_conv2d(shape, size, stride):
    inputs = draw(shape, 3, size)
    got = with_gradients(lambda x, w: unfolded_conv(x, w, stride), *inputs)
    want = with_gradients(lambda x, w: plain_conv(x, w, stride), *inputs)
    torch.testing.assert_close(got, want, rtol=0, atol=1e-9)


@settings(max_examples=100)
@given(*[st.integers(1, 6)] * 2, st.sampled_from([1, 3, 5, 7]), *[st.integers(1, 2)] * 2)
def test_tiny_conv_equals_conv2d(height, width, size, stride, groups):
    x, weight = draw((height, width, 3, 4), 6, size)
    inputs = joined.swap_axes(x).contiguous(), weight[:, : 4 // groups]
    got = with_gradients(lambda x, w: tiny_conv(x, w, stride, groups), *inputs)
    want = with_gradients(lambda x, w: F.conv2d(x, w, None, stride, size // 2, 1, groups), *inputs)
    torch.testing.assert_close(got, want, rtol=0, atol=1e-9)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("side", "channels"), [(16, 64), (8, 128), (4, 128), (2, 128), (1, 32)])
def test_float32_error_stays_below_1e_5(side, channels, stride):
    x, weight = draw((side, side, 20, channels), channels, 3)
    got = with_gradients(lambda x, w: joined.conv(x, w, stride), x.relu().float(), weight.float())
    exact = with_gradients(lambda x, w: plain_conv(x, w, stride), x.relu(), weight)
    for value, want in zip(got, exact, strict=True):
        assert (value - want).norm() < 1e-5 * want.norm()


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 2), (7, 2)])
@pytest.mark.parametrize("wanted", [0, 1])
def test_either_gradient_comes_alone(size, stride, wanted):
    inputs = draw((9, 6, 2, 16), 3, size)
    inputs[wanted].requires_grad_()
    got, want = (
        torch.autograd.grad(conv(*inputs, stride).square().sum(), inputs[wanted])
        for conv in (joined.conv, plain_conv)
    )
    torch.testing.assert_close(got, want)


@given(shapes)
def test_max_pool_equals_max_pool2d(shape):
    x, _ = draw(shape, 1, 1)
    want = with_gradients(lambda x: joined.swap_axes(F.max_pool2d(joined.swap_axes(x), 3, 2, 1)), x)
    torch.testing.assert_close(with_gradients(joined.max_pool, x), want)
