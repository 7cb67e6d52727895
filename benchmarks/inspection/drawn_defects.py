"""Small defects drawn on good parts, so that settings can be chosen without any test image."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

KINDS = ("scratch", "spot", "pasted", "dent")


def with_defect(image, kind, draws):
    """The image with one defect on the part, and that defect's middle as fractions (x, y)."""
    pixels = np.asarray(image.convert("RGB"), np.float32)
    side = (image.width * image.height) ** 0.5
    x, y = _place(image, draws)
    radius = max(3, side * draws.uniform(0.015, 0.04))
    mask = Image.new("L", image.size)
    if kind == "scratch":
        steps = draws.normal(size=2) + draws.normal(size=(4, 2)) / 2
        points = np.cumsum(steps / np.linalg.norm(steps, axis=1, keepdims=True) * radius, axis=0)
        points += (x, y) - points.mean(0)
        ImageDraw.Draw(mask).line(list(map(tuple, points)), 255, max(1, round(side / 200)))
    else:
        across, down = radius * draws.uniform(0.6, 1.4, 2)
        ImageDraw.Draw(mask).ellipse([x - across, y - down, x + across, y + down], 255)
    if kind in ("scratch", "spot"):
        towards = 0 if pixels[y, x].mean() > 110 else 255
        changed = pixels + draws.uniform(0.2, 0.5) * (towards - pixels)
    elif kind == "pasted":
        other_x, other_y = _place(image, draws)
        turned = image.rotate(
            draws.uniform(45, 135),
            Image.Resampling.BICUBIC,
            center=(other_x, other_y),
            translate=(x - other_x, y - other_y),
        )
        changed = np.asarray(turned.convert("RGB"), np.float32)
    else:
        rows, columns = np.indices(pixels.shape[:2])
        push = radius * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / radius**2)
        angle = draws.uniform(0, 2 * np.pi)
        rows = (rows + push * np.sin(angle)).round().astype(int).clip(0, image.height - 1)
        columns = (columns + push * np.cos(angle)).round().astype(int).clip(0, image.width - 1)
        changed = pixels[rows, columns] * (1 - 0.3 * push / radius)[..., None]
    share = np.asarray(mask.filter(ImageFilter.GaussianBlur(side / 600)))[..., None] / 255
    drawn = (pixels + share * (changed - pixels)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(drawn), (x / image.width, y / image.height)


def _place(image, draws):
    """A pixel that differs from a plain background, if there is one. Otherwise any."""
    grey = np.asarray(image.convert("L"), np.float32)
    corners = grey[[2, 2, -3, -3], [2, -3, 2, -3]]
    part = np.abs(grey - np.median(corners)) > 50
    if corners.min() < 150 or part.mean() < 0.05:
        part[:] = True
    margin = min(image.size) // 12
    rows, columns = np.nonzero(part[margin:-margin, margin:-margin])
    chosen = draws.integers(len(rows))
    return int(columns[chosen]) + margin, int(rows[chosen]) + margin
