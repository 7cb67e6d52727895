"""A DINOv2 of 16 channels and 4 blocks, with made-up weights. It needs no torch."""

import numpy as np
from safetensors.numpy import save_file

NAME = "facebook/dinov2-small"
SIZE = 56


def tensors(seed=0, width=16, blocks=4):
    """NumPy's legacy generator never changes, so the file has the same checksum for ever."""
    draws, found = np.random.RandomState(seed), {}

    def drawn(*shape, scale):
        return (draws.randint(-100, 101, shape) * scale / 64).astype(np.float32)

    def layer(name, *shape):
        if len(shape) == 1:
            found[f"{name}.weight"] = 1 + drawn(*shape, scale=1 / 8)
        else:
            found[f"{name}.weight"] = drawn(*shape, scale=2 ** -(shape[1].bit_length() // 2))
        found[f"{name}.bias"] = drawn(shape[0], scale=1 / 16)

    # A patch's mean colour counts for more than its noise.
    colours = drawn(width, 3, 1, 1, scale=1 / 256) + drawn(width, 3, 14, 14, scale=1 / 256)
    found["embeddings.patch_embeddings.projection.weight"] = colours
    found["embeddings.patch_embeddings.projection.bias"] = drawn(width, scale=1 / 4)
    found["embeddings.cls_token"] = drawn(1, 1, width, scale=1 / 8)
    found["embeddings.position_embeddings"] = drawn(1, 1 + 37 * 37, width, scale=1 / 32)
    for block in (f"encoder.layer.{number}" for number in range(blocks)):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layer(f"{block}.attention.{part}", width, width)
        layer(f"{block}.mlp.fc1", 4 * width, width)
        layer(f"{block}.mlp.fc2", width, 4 * width)
        for half in (1, 2):
            layer(f"{block}.norm{half}", width)
            found[f"{block}.layer_scale{half}.lambda1"] = drawn(width, scale=1 / 2)
    layer("layernorm", width)
    return found


def write_weights(path, seed=0, width=16, blocks=4):
    save_file(tensors(seed, width, blocks), path)
    return path


def tiny_settings(weights, **more):
    """A classifier's settings. Write a dot in a further key as two underscores."""
    settings = {"model.encoder_weights": str(weights), "data.size": SIZE}
    return settings | {key.replace("__", "."): value for key, value in more.items()}
