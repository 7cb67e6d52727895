"""The graph gives the embeddings of the torch implementation, which stored models hold."""

import numpy as np
import pytest
import tiny_dinov2
import torch
from safetensors.torch import load_file, save_file
from teaching import write_weights
from tiny_dinov2 import NAME

from everlearn.encoders import torch_adapter
from everlearn.encoders.dinov2 import Dinov2
from everlearn.encoders.factory import describe, load_encoder
from everlearn.encoders.session import Session
from everlearn.nn.encoders import dinov2


@pytest.fixture(scope="module")
def full_size(tmp_path_factory):
    file = tmp_path_factory.mktemp("full") / "model.safetensors"
    return str(tiny_dinov2.write_weights(file, width=384, blocks=12))


@pytest.mark.parametrize("grid", [1, 4, 9, 15, 16, 24, 37, 40])
def test_position_embeddings(grid):
    tensors = tiny_dinov2.tensors()
    positions = torch.from_numpy(tensors["embeddings.position_embeddings"])
    wanted = dinov2.resize_positions(positions, grid)[0, 1:]
    network = Dinov2(tensors, 16, 4, 37)
    found = network.positions(network.resampling(grid), network.resampling(grid))
    np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize(("size", "depths"), [(70, None), (42, [2, 12])])
def test_embeddings_and_evidence(full_size, blobs, size, depths):
    encoding, pixels = describe(NAME, full_size, size, depths), blobs(2, size)
    ours = load_encoder(encoding, full_size, "cpu")
    theirs = torch_adapter.load_encoder(encoding, full_size, "cpu")
    assert theirs.embedder.views == encoding.views
    np.testing.assert_allclose(ours.embed(pixels), theirs.embed(pixels), atol=2e-5)

    draws, start = np.random.default_rng(0), 0
    for view, width in encoding.views.items():
        gradient = np.zeros(encoding.width, np.float32)
        gradient[start : start + width] = draws.normal(size=width)
        start += width
        found = ours.evidence(pixels[0], gradient)
        assert found.max() == (view != "edges")
        np.testing.assert_allclose(found, theirs.evidence(pixels[0], gradient), atol=1e-3)


def test_half_precision_and_a_pytorch_archive(full_size, blobs, tmp_path):
    halved = {name: each.bfloat16() for name, each in load_file(full_size).items()}
    save_file(halved, tmp_path / "model.safetensors")
    torch.save(halved, tmp_path / "model.bin")
    files = [str(tmp_path / name) for name in ("model.safetensors", "model.bin")]
    found = [load_encoder(describe(NAME, f, 28), f, "cpu").embed(blobs(1, 28)) for f in files]
    np.testing.assert_allclose(*found, atol=2e-5)


def test_a_timm_network_in_int8_is_traced_once(tmp_path, blobs, monkeypatch):
    monkeypatch.setenv("EVERLEARN_CACHE", str(tmp_path))
    file, pixels = str(write_weights(tmp_path / "vit", "test_vit")), blobs(3, 32)
    exact = load_encoder(describe("test_vit", file, 32), file, "cpu").embed(pixels)
    encoding = describe("test_vit", file, 32, fast=True)
    # An int8 encoder never goes near a GPU, where it could not be converted.
    encoder = load_encoder(encoding, file, "cuda")
    found = encoder.embed(pixels)
    assert 0 < np.abs(found - exact).max() < 0.05
    (exported,) = Session(encoder.graph().SerializeToString()).run(pixels.astype(np.float32))
    np.testing.assert_allclose(exported, found, atol=1e-6)

    monkeypatch.setattr(torch_adapter, "trace", lambda *_, **__: 1 / 0)
    assert np.array_equal(load_encoder(encoding, file).embed(pixels), found)
