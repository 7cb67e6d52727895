import pickle
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
import torch
from teaching import write_weights
from torch.nn import functional as F

from everlearn.nn.encoders.embedder import Embedder
from everlearn.nn.encoders.runtimes.int8 import Int8Embedder

IMAGES = 255 * F.interpolate(torch.rand(5, 3, 4, 4, generator=torch.Generator().manual_seed(0)), 32)
IMAGES = IMAGES.to(torch.uint8)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    file = write_weights(tmp_path_factory.mktemp("weights") / "vit", "test_vit")
    return Embedder("test_vit", str(file), size=32)


@pytest.fixture(scope="module")
def fast(embedder):
    return Int8Embedder.convert(embedder)


def test_it_is_close_to_float32_and_much_closer_than_another_image(embedder, fast):
    distances = torch.cdist(fast(IMAGES), embedder(IMAGES))
    assert 0 < distances.diagonal().max() < 0.1 * distances[~torch.eye(5, dtype=bool)].min()
    assert (fast.size, fast.widths, fast.weights) == (32, [64, 64], embedder.record.value)
    assert fast(IMAGES[:0]).shape == (0, 128)
    assert fast(IMAGES[:2, :, :20]).shape == (2, 128)


def test_every_linear_layer_is_int8_and_cannot_overflow_16_bits(fast):
    graph = onnx.load_from_string(fast.graph).graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    weights = [constants[node.input[1]] for node in graph.node if node.op_type == "MatMulInteger"]
    assert len(weights) == 6 * 4
    assert all(2 * 255 * abs(each.astype(int)).max() < 2**15 for each in weights)


def test_an_answer_depends_on_no_batch_thread_or_copy(fast, monkeypatch):
    alone = torch.cat([fast(image[None]) for image in IMAGES])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(pickle.loads(pickle.dumps(fast)), [IMAGES] * 4):
            assert torch.equal(found, alone)


def test_it_is_converted_once_for_each_identity(fast, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("EVERLEARN_CACHE", str(tmp_path))
    monkeypatch.setattr(Int8Embedder, "convert", lambda _: fast)
    built = []

    def cached(size):
        return Int8Embedder.cached(lambda: built.append(size), size=size)

    cached(32)
    assert torch.equal(cached(32)(IMAGES), fast(IMAGES))
    (file,) = tmp_path.glob("encoders/*")
    cached(48)
    assert built == [32, 48]

    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert cached(32).graph == cached(32).graph == fast.graph
    assert built == [32, 48, 32]

    monkeypatch.setenv("EVERLEARN_CACHE", str(file))  # no folder can be made there
    assert cached(32) is fast
    assert "converted again" in caplog.text
