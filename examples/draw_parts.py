"""Draw pictures of small parts on a workbench, to try the classifier without photos of your own.

python examples/draw_parts.py parts
"""

import math
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

SIDE = 640  # drawn large and then reduced, for smooth edges
BENCHES = [(52, 92, 130), (44, 110, 92), (196, 160, 112), (70, 76, 86), (150, 84, 66)]
METALS = [(214, 219, 224), (226, 192, 108), (182, 192, 204), (222, 160, 120)]


def around(radii):
    """A polygon around the centre, with one corner for each radius."""
    angles = [2 * math.pi * corner / len(radii) for corner in range(len(radii))]
    return [
        (320 + r * math.cos(a), 320 + r * math.sin(a)) for r, a in zip(radii, angles, strict=True)
    ]


def nut(draw, metal, dark):
    draw.polygon(around([200] * 6), metal, dark, 8)
    draw.circle((320, 320), 160, None, dark, 4)
    draw.circle((320, 320), 88, (0, 0, 0, 0), dark, 14)


def washer(draw, metal, dark):
    draw.circle((320, 320), 200, metal, dark, 8)
    draw.circle((320, 320), 95, (0, 0, 0, 0), dark, 8)


def bolt(draw, metal, dark):
    draw.rounded_rectangle((150, 272, 560, 368), 14, metal, dark, 6)
    for x in range(290, 545, 26):
        draw.line((x, 268, x + 14, 372), dark, 9)
    draw.rounded_rectangle((80, 222, 170, 418), 12, metal, dark, 8)
    draw.rectangle((80, 275, 170, 365), None, dark, 5)


def gear(draw, metal, dark):
    draw.polygon(around([225, 225, 172, 172] * 12), metal, dark, 7)
    draw.circle((320, 320), 42, (0, 0, 0, 0), dark, 10)
    for centre in around([108] * 5):
        draw.circle(centre, 30, (0, 0, 0, 0), dark, 5)


def leaf(draw, metal, dark):
    edge = [(x, 130 * math.sin((x - 120) * math.pi / 440)) for x in range(120, 561, 10)]
    draw.polygon([(x, 320 - y) for x, y in edge] + [(x, 320 + y) for x, y in edge[::-1]], "#6fbf4a")
    draw.line((60, 320, 540, 320), "#2f6b22", 10)
    for x in range(170, 450, 65):
        draw.line((x + 60, 245, x, 320, x + 60, 395), "#2f6b22", 5)


def picture(shape, number):
    draws = random.Random(f"{shape.__name__} {number}")
    metal = draws.choice(METALS)
    part = Image.new("RGBA", (SIDE, SIDE))
    shape(ImageDraw.Draw(part), metal, tuple(value * 3 // 5 for value in metal))
    shift = draws.randint(-45, 45), draws.randint(-45, 45)
    part = part.rotate(draws.uniform(0, 360), Image.Resampling.BICUBIC, translate=shift)
    bench = Image.new("RGB", part.size, draws.choice(BENCHES))
    shadow = part.getchannel("A").filter(ImageFilter.GaussianBlur(14)).point(lambda a: a // 2)
    bench.paste("black", (12, 16), shadow)
    bench.paste(part, mask=part)
    return bench.reduce(2)


def main(root):
    folders = {
        "monday/bolt": (bolt, range(8)),
        "monday/nut": (nut, range(8)),
        "monday/washer": (washer, range(8)),
        "tuesday/gear": (gear, range(8)),
    }
    for folder, (shape, numbers) in folders.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            picture(shape, number).save(root / folder / f"{number}.jpg", quality=90)
    (root / "inbox").mkdir(exist_ok=True)
    for shape in (bolt, gear, leaf):
        picture(shape, 100).save(root / f"inbox/{shape.__name__}.jpg", quality=90)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "parts"))
