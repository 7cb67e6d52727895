import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from everlearn.core.seeding import generator
from everlearn.nn.augment import crop_and_flip


@given(st.integers(0, 99), st.integers(1, 20), st.booleans())
def test_each_result_is_a_crop_of_its_zero_padded_image(seed, side, flip):
    images = torch.randint(1, 256, (4, 3, side, side), dtype=torch.uint8, generator=generator(seed))
    pad = side // 8
    for image, view in zip(images, crop_and_flip(images, generator(seed), flip), strict=True):
        padded = np.pad(image.numpy(), ((0, 0), (pad, pad), (pad, pad)))
        offsets = range(2 * pad + 1)
        crops = [padded[:, y : y + side, x : x + side] for y in offsets for x in offsets]
        crops += [crop[:, :, ::-1] for crop in crops] if flip else []
        assert any(np.array_equal(view.numpy(), crop) for crop in crops)


def test_every_crop_and_flip_occurs_within_one_batch():
    image = torch.arange(1, 65, dtype=torch.uint8).view(1, 1, 8, 8)
    views = crop_and_flip(image.expand(300, 3, 8, 8), generator(0), flip=True)
    assert len(views.unique(dim=0)) == 3 * 3 * 2
