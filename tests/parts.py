"""Made-up parts, which the tiny DINOv2 can inspect: mottled plates, some with a stain."""

import zlib

import numpy as np
import tiny_dinov2
from PIL import Image
from safetensors.numpy import save_file

from everlearn import Classifier

PRODUCTS = {"brick": (190, 70, 50), "moss": (60, 170, 70), "slate": (60, 80, 190)}
STAIN = (0.5, 0.25, 0.75, 0.5)
"""Left, top, right and bottom."""


def write_weights(path):
    """A tiny DINOv2 that also sees a patch's pattern, so that no two parts are near-duplicates."""
    tensors, name = tiny_dinov2.tensors(width=32), "embeddings.patch_embeddings.projection.weight"
    colours = tensors[name].mean((2, 3), keepdims=True)
    save_file(tensors | {name: colours + 32 * (tensors[name] - colours)}, path)
    return path


def part(product, number, stain=None, size=(64, 64)):
    """`stain` is a colour."""
    draws = np.random.RandomState(zlib.crc32(f"{product}{number}".encode()))
    mottle = np.array(PRODUCTS[product]) + draws.randint(-45, 46, (size[1] // 4, size[0] // 4, 3))
    image = Image.fromarray(mottle.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
    if stain:
        image.paste(stain, [round(edge) for edge in np.multiply(STAIN, size * 2)])
    return image


def defective(product, number, size=(64, 64)):
    return part(product, number, tuple(255 - value for value in PRODUCTS[product]), size)


def pin(number, angle, size=224):
    """A long part with a head on a white table. At 0 degrees, the head is on the left."""
    image = Image.new("RGB", (224, 224), "white")
    image.paste(part("slate", number, size=(160, 20)), (32, 102))
    image.paste(part("brick", number, size=(20, 48)), (32, 88))
    return image.rotate(angle, Image.Resampling.BILINEAR, fillcolor="white").resize((size, size))


def good(*products, numbers=range(12)):
    return [(part(product, number), product) for product in products for number in numbers]


def settings(weights, **more):
    return tiny_dinov2.tiny_settings(weights, method__views="summary,texture", **more)


def inspector(weights, **more):
    return Classifier(settings=settings(weights, **more), inspect=True)


def write_mvtec(root, product):
    """Twelve parts to teach, and four good and three stained ones with masks."""
    mask = Image.new("L", (64, 64))
    mask.paste(255, [round(64 * edge) for edge in STAIN])
    files = {f"train/good/{n:03}.png": part(product, n) for n in range(12)}
    files |= {f"test/good/{n:03}.png": part(product, 100 + n) for n in range(4)}
    files |= {f"test/stain/{n:03}.png": defective(product, 200 + n) for n in range(3)}
    files |= {f"ground_truth/stain/{n:03}_mask.png": mask for n in range(3)}
    for name, image in files.items():
        (root / product / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / product / name)
    return root / product
