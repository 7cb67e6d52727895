import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from everlearn.core.engine import use_engine
from everlearn.core.errors import InputError
from everlearn.core.flops import counting
from everlearn.nn.pyramid import Pyramid

CHANNELS = (3, 5, 6, 7)
engines = pytest.mark.parametrize("engine", ["plain", "auto"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def draw_maps(sides=(8, 4, 2, 1), channels=CHANNELS):
    return [torch.randn(2, c, side, side) for c, side in zip(channels, sides, strict=True)]


def project(conv, x):
    mixed = np.einsum("oc,nchw->nohw", conv.weight.numpy()[:, :, 0, 0], x)
    return mixed + conv.bias.numpy()[:, None, None]


def double(x):
    """Bilinear, with the corner pixels kept in place."""
    side = x.shape[-1]
    places = np.linspace(0, side - 1, 2 * side)
    for axis in (2, 3):
        x = np.apply_along_axis(lambda line: np.interp(places, range(side), line), axis, x)
    return x


@engines
@pytest.mark.parametrize("ccm", [True, False])
def test_top_down_matches_numpy(engine, ccm):
    pyramid, maps = Pyramid(CHANNELS, 4, ccm=ccm), draw_maps()
    expected = 0
    for level in (4, 3, 2, 1):
        x = maps[level - 1].numpy()
        x = project(pyramid.ccm[str(level)], x) if ccm else x
        expected = project(pyramid.csm[str(level - 1)], double(expected + x))
    assert expected.shape == (2, 4, 16, 16)
    with use_engine(engine):
        np.testing.assert_allclose(pyramid(maps), expected, atol=1e-5)


def test_bottom_up_matches_numpy():
    pyramid, maps = Pyramid(CHANNELS, 4, kind="bottom-up"), draw_maps((16, 8, 4, 2))
    expected = project(pyramid.ccm["1"], maps[0].numpy())
    for level in (2, 3, 4):
        images, channels, side, _ = expected.shape
        pooled = expected.reshape(images, channels, side // 2, 2, side // 2, 2).max((3, 5))
        own = project(pyramid.ccm[str(level)], maps[level - 1].numpy())
        expected = project(pyramid.csm[str(level)], pooled) + own
    assert expected.shape == (2, 32, 2, 2)
    np.testing.assert_allclose(pyramid(maps), expected, atol=1e-5)


def test_standard_is_the_last_map():
    pyramid, maps = Pyramid(CHANNELS, kind="standard"), draw_maps()
    assert torch.equal(pyramid(maps), maps[-1])
    assert pyramid.out_channels == 7 and not pyramid.state_dict()


def test_the_papers_projections_are_fixed_and_376768_in_number():
    weights = list(Pyramid((24, 40, 112, 320)).parameters())
    assert sum(weight.numel() for weight in weights) == 376_768
    assert not any(weight.requires_grad for weight in weights)


@given(
    layers=st.sets(st.integers(1, 4), min_size=1).map(sorted),
    size=st.tuples(st.integers(8, 25), st.integers(8, 25)),
    width=st.integers(2, 9),
    images=st.integers(1, 3),
    ccm=st.booleans(),
)
def test_folded_equals_plain_in_values_and_gradients(layers, size, width, images, ccm):
    pyramid = Pyramid([CHANNELS[at - 1] for at in layers], width, layers=layers, ccm=ccm)
    shapes = [(images, CHANNELS[at - 1], *(-(-side // 2**at) for side in size)) for at in layers]
    maps = [torch.randn(shape, requires_grad=True) for shape in shapes]
    direction = torch.randn(images, width, *size)
    results = []
    for engine in ("plain", "auto"):
        with use_engine(engine):
            merged = pyramid(maps, size)
        results.append([merged, *torch.autograd.grad(merged, maps, direction)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@engines
def test_flops_are_the_textbook_ones(engine):
    pyramid = Pyramid((3, 5), 2)
    with use_engine(engine), counting() as tally:
        pyramid(draw_maps((4, 2), (3, 5)))
    ccm, csm = 3 * 2 * 16 + 5 * 4 * 4, 4 * 2 * 16 + 2 * 2 * 64
    assert tally.flops == 2 * 2 * (ccm + csm)


def test_it_trains_inside_another_network_after_inference_mode():
    pyramid, stem = Pyramid([4], 6), torch.nn.Conv2d(3, 4, 1)
    x = torch.randn(2, 3, 5, 5)
    with torch.inference_mode():
        assert pyramid([stem(x)]).shape == (2, 6, 10, 10)
    pyramid([stem(x)]).sum().backward()
    assert stem.weight.grad.any()


def test_unfrozen_projections_learn_and_are_folded_anew():
    pyramid, maps = Pyramid(CHANNELS, 4), draw_maps()
    before = pyramid(maps)
    pyramid.requires_grad_()(maps).mean().backward()
    torch.optim.SGD(pyramid.parameters(), 1).step()
    after = pyramid(maps)
    assert not torch.allclose(before, after)
    torch.testing.assert_close(pyramid.requires_grad_(False)(maps), after)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pyramid(CHANNELS, kind="topdown"), "Did you mean 'top-down'"),
        (lambda: Pyramid([]), "one layer for each map"),
        (lambda: Pyramid([3, 5], layers=[2, 1]), "rising"),
        (lambda: Pyramid([3, 5], layers=[0, 1]), "rising"),
        (lambda: Pyramid([3, 5], layers=[1]), "one layer for each map"),
        (lambda: Pyramid(CHANNELS)(draw_maps()[::-1]), r"\[3, 5, 6, 7\] channels"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InputError, match=message):
        make()


@engines
def test_the_printed_form_keeps_channels_and_mixes_scales_over_3x3(engine):
    pyramid, maps = Pyramid(CHANNELS, 4, ccm_keeps_channels=True, csm_kernel=3), draw_maps()
    expected = 0
    for level, channels in reversed(list(enumerate(CHANNELS, 1))):
        ccm, csm = pyramid.ccm[str(level)], pyramid.csm[str(level - 1)]
        assert ccm.weight.shape[:2] == (channels, channels)
        assert csm.weight.shape[1:] == (channels, 3, 3)
        larger = torch.tensor(double(expected + project(ccm, maps[level - 1].numpy()))).float()
        expected = torch.conv2d(larger, csm.weight, csm.bias, padding=1).numpy()
    with use_engine(engine):
        np.testing.assert_allclose(pyramid(maps), expected, atol=1e-5)
    assert expected.shape == (2, 4, 16, 16)
