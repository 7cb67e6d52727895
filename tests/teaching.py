"""Tiny encoders with made-up weights, and photos that even they can tell apart."""

import zlib

import numpy as np
import timm
import tiny_dinov2
import torch
from PIL import Image
from safetensors.torch import save_file

from everlearn import Classifier

# The tiny encoder's narrow views, for tests that solve many times.
NARROW = "summary,texture,peaks"
COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 200, 60),
    "blue": (40, 60, 220),
    "yellow": (230, 220, 50),
    "pink": (230, 60, 220),
}


def write_weights(path, architecture="test_resnet", seed=0):
    """NumPy's legacy generator never changes, so the file has the same checksum for ever."""
    draws, state = np.random.RandomState(seed), {}
    for key, tensor in sorted(timm.create_model(architecture).state_dict().items()):
        if tensor.ndim > 1:
            bound = 2 ** -(tensor[0].numel().bit_length() // 2 + 5)
            values = draws.randint(-100, 101, tensor.shape) * bound
            state[key] = torch.from_numpy(values).float()
        else:
            state[key] = torch.full_like(tensor, key.endswith(("weight", "running_var")))
    save_file(state, path)
    return path


def tiny_settings(weights, **more):
    settings = {"model.encoder": "test_resnet", "model.encoder_weights": str(weights)}
    settings |= {"data.size": 32, "method.depths": []}
    return settings | {key.replace("__", "."): value for key, value in more.items()}


def tiny(weights, method="slda", **more):
    small = {"method__features": 32} if method == "ridge" else {}
    return Classifier(method, settings=tiny_dinov2.tiny_settings(weights, **small | more))


def photo(colour, number, size=(32, 32)):
    draws = np.random.RandomState(zlib.crc32(f"{colour}{number}".encode()))
    shade = np.array(COLOURS[colour]) + draws.randint(-20, 21, 3)
    noisy = shade + draws.randint(-25, 26, (size[1], size[0], 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def pairs(*colours, numbers=range(6)):
    return [(photo(colour, number), colour) for colour in colours for number in numbers]


def write_photos(root, *colours, numbers=range(6)):
    for colour in colours:
        (root / colour).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            photo(colour, number).save(root / colour / f"shot{number}.png")
    return root


def answers(classifier):
    """Every number that the classifier gives for some new photos, by class name."""
    found = classifier.predict([photo(colour, 99) for colour in COLOURS], top=100)
    table = {(each.path, None): each.familiarity for each in found}
    return table | {(each.path, g.label): g.confidence for each in found for g in each.top}
