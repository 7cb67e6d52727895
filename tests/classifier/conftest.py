import zlib

import numpy as np
import pytest
import teaching
import tiny_dinov2
from cli.test_commands import everlearn  # noqa: F401 (a fixture)

from everlearn.classifier.embedding import Embedder


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return tiny_dinov2.write_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture(scope="session")
def resnet_weights(tmp_path_factory):
    """Of the timm network that the stored models were taught with."""
    return teaching.write_weights(tmp_path_factory.mktemp("weights") / "resnet.safetensors")


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that an encoder has been given."""
    sizes, embed = [], Embedder.__call__

    def noting(self, pixels):
        sizes.append(len(pixels))
        return embed(self, pixels)

    monkeypatch.setattr(Embedder, "__call__", noting)
    return sizes


@pytest.fixture
def ideal_encoder(monkeypatch):
    """A colour is a direction, and every photo strays from it in its own way."""

    def embed(self, pixels):
        rows = []
        for image in pixels:
            colour = (
                np.abs(np.array([*teaching.COLOURS.values()]) - image.mean((1, 2))).sum(1).argmin()
            )
            centre, noise = (
                np.random.RandomState(seed).standard_normal(self.encoding.width)
                for seed in (colour, zlib.crc32(image.tobytes()))
            )
            rows.append((centre + 0.7 * noise) / len(centre) ** 0.5)
        return np.array(rows, np.float32)

    monkeypatch.setattr(Embedder, "__call__", embed)
