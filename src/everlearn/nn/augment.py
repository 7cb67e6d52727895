"""Random crops and flips for a whole batch of uint8 images, with one draw per image."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core.seeding import RandomStream
from everlearn.core.state import to_device


class Augment(nn.Module):
    def __init__(self, seed: int, flip: bool, enabled: bool = True) -> None:
        super().__init__()
        self.flip, self.enabled = flip, enabled
        self.dice = RandomStream(seed, "augment")

    def forward(self, images: Tensor) -> Tensor:
        if not self.enabled or not len(images):
            return images
        return crop_and_flip(images, self.dice.roll(), self.flip)


def crop_and_flip(images: Tensor, generator: torch.Generator, flip: bool) -> Tensor:
    """Pad by an eighth of the side with zeros, crop back to size, and mirror half the images."""
    count, channels, height, width = images.shape
    pad = min(height, width) // 8
    top, left = torch.randint(2 * pad + 1, (2, count, 1), generator=generator)
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    if flip:
        mirrored = torch.rand(count, 1, generator=generator) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    pixels = (rows[:, :, None] * (width + 2 * pad) + columns[:, None, :]).view(count, 1, -1)
    pixels = to_device(pixels, images.device).expand(-1, channels, -1)
    return F.pad(images, (pad,) * 4).flatten(2).gather(2, pixels).view(images.shape)
