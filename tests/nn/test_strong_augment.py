import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as reference

from everlearn.core.seeding import generator
from everlearn.nn.strong_augment import StrongAugment, blur, jitter, resized_crop, turn_hue

PIXELS = torch.rand(2, 3, 8, 8, generator=generator(0))
PIXELS[:, :, 0, 0] = 0.5  # a pixel with no hue


def each(*values):
    return torch.tensor(values, dtype=torch.float32).view(-1, 1, 1, 1)


def test_colour_changes_and_blur_equal_torchvisions_for_each_image():
    turned, blurred = turn_hue(PIXELS, each(-0.1, 0.3)), blur(PIXELS, each(0.5, 2))
    jittered = jitter(PIXELS, each(0.6, 1.4), each(1.4, 0.6), each(0.6, 1.4))
    for row, (turns, sigma, factor) in enumerate([(-0.1, 0.5, 0.6), (0.3, 2.0, 1.4)]):
        image = PIXELS[row]
        torch.testing.assert_close(turned[row], reference.adjust_hue(image, turns))
        inside = reference.gaussian_blur(image, 3, sigma)[:, 1:-1, 1:-1]
        torch.testing.assert_close(blurred[row, :, 1:-1, 1:-1], inside)
        image = reference.adjust_contrast(reference.adjust_brightness(image, factor), 2 - factor)
        expected = reference.adjust_saturation(image, factor)
        torch.testing.assert_close(jittered[row], expected, atol=1e-3, rtol=0)


def test_a_window_is_enlarged_and_a_negative_side_mirrors():
    ramp = torch.arange(4.0).expand(2, 3, 4, 4)
    crops = resized_crop(ramp, each(0.5, 0), each(0, 0), each(0.5, -1), each(1, 1))
    torch.testing.assert_close(crops[:, 0, 0], torch.tensor([[1.75, 2.25, 2.75, 3], [3, 2, 1, 0]]))


@pytest.mark.parametrize(("flip", "mirrored"), [(False, 0), (True, 0.5)])
def test_each_image_has_its_own_draw_and_is_mirrored_only_if_allowed(flip, mirrored):
    ramp = torch.arange(8) * 12 + torch.tensor([80, 40, 10])[:, None, None]
    views = StrongAugment(0, flip, blur_chance=0.5)(
        ramp.expand(400, 3, 8, 8).to(torch.uint8)
    ).float()
    falling = views[..., 0].mean((1, 2)) > views[..., -1].mean((1, 2))
    assert falling.float().mean().item() == pytest.approx(mirrored, rel=0.15)
    colourless = (views[:, :1] == views).flatten(1).all(1)
    assert colourless.float().mean().item() == pytest.approx(0.2, abs=0.06)
    assert len(views.unique(dim=0)) > 390


@given(st.integers(0, 3), st.integers(1, 45), st.integers(1, 45), st.integers(0, 9))
def test_any_batch_keeps_its_shape_and_follows_from_the_seed(count, height, width, seed):
    shape = (count, 3, height, width)
    images = torch.randint(256, shape, generator=generator(seed), dtype=torch.uint8)
    original = images.clone()
    first, second = (StrongAugment(seed, True, blur_chance=0.5)(images) for _ in range(2))
    assert (first.shape, first.dtype) == (shape, torch.uint8)
    assert torch.equal(first, second)
    assert torch.equal(images, original)
    assert StrongAugment(seed, True, enabled=False)(images) is images
