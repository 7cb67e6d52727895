"""The strong augmentation of self-supervised learning, for a whole batch of uint8 images."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.core.state import to_device
from everlearn.nn.augment import Augment

ASPECT = (3 / 4, 4 / 3)
JITTER, HUE = 0.4, 0.1
SIGMA = (0.1, 2.0)


class StrongAugment(Augment):
    """A resized crop, flip, colour jitter, greyscale and blur, each drawn for each image."""

    def __init__(
        self,
        seed: int,
        flip: bool,
        enabled: bool = True,
        blur_chance: float = 0.0,
        jitter_chance: float = 0.8,
        grey_chance: float = 0.2,
        smallest_area: float = 0.2,
    ) -> None:
        super().__init__(seed, flip, enabled)
        self.dice.purpose = "distort"
        self.blur_chance, self.jitter_chance = blur_chance, jitter_chance
        self.grey_chance, self.area = grey_chance, (smallest_area, 1.0)

    def forward(self, images: Tensor) -> Tensor:
        if not self.enabled or not len(images):
            return images
        generator = self.dice.roll()

        def uniform(low: float, high: float) -> Tensor:
            draws = torch.rand(len(images), 1, 1, 1, generator=generator)
            return to_device(low + (high - low) * draws, images.device)

        def sometimes(chance: float, changed: Tensor, unchanged: Tensor) -> Tensor:
            return torch.where(uniform(0, 1) < chance, changed, unchanged)

        with torch.autocast(images.device.type, enabled=False):
            area, aspect = uniform(*self.area), uniform(*map(math.log, ASPECT)).exp()
            width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
            across, down = uniform(-1, 1) * (1 - width), uniform(-1, 1) * (1 - height)
            width = sometimes(0.5 if self.flip else 0, -width, width)
            x = resized_crop(images / 255, across, down, width, height)

            factors = [uniform(1 - JITTER, 1 + JITTER) for _ in range(3)]
            if self.jitter_chance:
                recoloured = turn_hue(jitter(x, *factors), uniform(-HUE, HUE))
                x = sometimes(self.jitter_chance, recoloured, x)
            x = sometimes(self.grey_chance, grey(x), x)
            if self.blur_chance:
                x = sometimes(self.blur_chance, blur(x, uniform(*SIGMA)), x)
        return (255 * x).round().to(torch.uint8)


# Below, pixels run from 0 to 1, and every other argument has the shape (image, 1, 1, 1).


def resized_crop(x: Tensor, across: Tensor, down: Tensor, width: Tensor, height: Tensor) -> Tensor:
    """Enlarge a window: its centre from -1 to 1, its sides as shares. A negative side mirrors."""
    zero = torch.zeros_like(width)
    windows = torch.cat([width, zero, across, zero, height, down], 1).view(-1, 2, 3)
    grid = F.affine_grid(windows, list(x.shape), align_corners=False)
    if x.is_mps:  # which has lacked border padding. Staying between the outer pixels equals it.
        sides = zip(grid.unbind(3), (x.shape[3], x.shape[2]), strict=True)
        grid = torch.stack([at.clamp(1 / side - 1, 1 - 1 / side) for at, side in sides], 3)
        return F.grid_sample(x, grid, align_corners=False)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def grey(x: Tensor) -> Tensor:
    red, green, blue = x.split(1, 1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def jitter(x: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    x = (brightness * x).clamp(0, 1)
    x = grey(x).mean((2, 3), keepdim=True).lerp(x, contrast).clamp(0, 1)
    return grey(x).lerp(x, saturation).clamp(0, 1)


def turn_hue(x: Tensor, turns: Tensor) -> Tensor:
    """Move each pixel round the HSV colour wheel, keeping its saturation and value."""
    red, green, blue = x.split(1, 1)
    value = x.amax(1, keepdim=True)
    chroma = value - x.amin(1, keepdim=True)
    offset = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, offset) / chroma.clamp(min=1e-6) + 6 * turns
    places = torch.cat([sixths + 5, sixths + 3, sixths + 1], 1) % 6
    return value - chroma * torch.minimum(places, 4 - places).clamp(0, 1)


def blur(x: Tensor, sigma: Tensor) -> Tensor:
    """A Gaussian blur whose kernel spans about a tenth of the image, and at least 3 pixels."""
    reach = max(1, min(x.shape[2:]) // 20)
    offsets = torch.arange(-reach, reach + 1, device=x.device)
    taps = (-0.5 * (offsets / sigma).square()).softmax(3).split(1, 3)
    padded = F.pad(x, (reach,) * 4, mode="replicate")
    for dim in (2, 3):
        shifted = [tap * padded.narrow(dim, at, x.shape[dim]) for at, tap in enumerate(taps)]
        padded = sum(shifted[1:], shifted[0])
    return padded
