import numpy as np
import pytest
import tiny_dinov2
from PIL import Image


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return str(tiny_dinov2.write_weights(tmp_path_factory.mktemp("dinov2") / "model.safetensors"))


@pytest.fixture(scope="session")
def blobs():
    def blobs(count, size, seed=0):
        coarse = np.random.default_rng(seed).integers(0, 256, (count, 7, 7, 3), np.uint8)
        images = [Image.fromarray(each).resize((size, size)) for each in coarse]
        return np.array(images).transpose(0, 3, 1, 2).copy()

    return blobs
