"""Draw good tiles, and a few with a defect, to try inspection without photos of your own.

python examples/draw_tiles.py tiles
"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

SIDE = 256  # drawn large and then reduced, for smooth edges
COLOURS = {"terrazzo": (205, 198, 184), "clay": (184, 104, 72)}


def tile(product, number):
    draws, colour = random.Random(f"{product} {number}"), COLOURS[product]
    image = Image.new("RGB", (SIDE, SIDE), colour)
    draw = ImageDraw.Draw(image)
    for _ in range(500):
        x, y, shade = draws.uniform(0, SIDE), draws.uniform(0, SIDE), draws.randint(-30, 30)
        speck = tuple(value + shade for value in colour)
        if product == "terrazzo":
            draw.circle((x, y), draws.uniform(2, 6), speck)
        else:
            draw.line((x - 30, y, x + 30, y), speck, 2)
    return image.filter(ImageFilter.GaussianBlur(1))


def cracked(image):
    ImageDraw.Draw(image).line([(150, 40), (172, 66), (166, 84), (200, 112)], (50, 44, 40), 3)
    return image


def main(root):
    images = {
        f"{name}/{number}.png": tile(name, number) for name in COLOURS for number in range(12)
    }
    images |= {
        "today/a.png": tile("terrazzo", 100),
        "today/b.png": cracked(tile("terrazzo", 101)),
        "today/c.png": tile("clay", 100),
    }
    for name, image in images.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.reduce(2).save(root / name)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "tiles"))
