import dataclasses
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tiny_dinov2
from safetensors.numpy import save_file
from teaching import COLOURS, photo
from tiny_dinov2 import NAME, SIZE

from everlearn.core import extras
from everlearn.core.errors import InputError
from everlearn.encoders import session
from everlearn.encoders.encoding import Encoding
from everlearn.encoders.factory import check_device, describe, load_encoder
from everlearn.encoders.session import Session

both = pytest.mark.parametrize("fast", [False, True])


def tiny(weights, **options):
    return load_encoder(describe(NAME, weights, SIZE, **options), weights, "cpu")


def test_defaults_follow_the_weights(weights):
    encoding = describe(NAME, weights)
    assert (encoding.size, encoding.depths, encoding.summary_width) == (224, (3,), 16)
    widths = {"summary": 32, "texture": 64, "peaks": 32, "layout": 512, "edges": 576}
    assert encoding.views == widths
    assert Encoding(**json.loads(json.dumps(dataclasses.asdict(encoding)))) == encoding
    fast = describe(NAME, weights, views=["edges", "texture"], fast=True)
    assert (fast.size, fast.int8_recipe, fast.summary_width) == (126, 1, 64)
    assert list(fast.views) == ["texture", "edges"]


@both
def test_an_answer_does_not_depend_on_its_batch(weights, blobs, fast, monkeypatch):
    monkeypatch.setattr(session, "available_cores", lambda: 3)
    encoder, pixels = tiny(weights, fast=fast), blobs(5, SIZE)
    with ThreadPoolExecutor(2) as pool:
        alone = np.concatenate(list(pool.map(encoder.embed, pixels[:, None])))
    assert np.array_equal(encoder.embed(pixels), alone)
    assert encoder.embed(pixels[:0]).shape == (0, alone.shape[1])


@both
def test_the_graph_for_an_export_agrees(weights, blobs, fast):
    encoder, pixels = tiny(weights, fast=fast), blobs(3, SIZE)
    onnx.checker.check_model(model := encoder.graph(), full_check=True)
    (found,) = Session(model.SerializeToString()).run(pixels.astype(np.float32))
    np.testing.assert_allclose(found, encoder.embed(pixels), atol=1e-6)


@both
def test_the_colours_are_told_apart(weights, fast):
    photos = [photo(colour, number, (SIZE, SIZE)) for colour in COLOURS for number in range(6)]
    pixels = np.array(photos).transpose(0, 3, 1, 2)
    embeddings = tiny(weights, fast=fast, views=["summary"]).embed(pixels)
    means = embeddings.reshape(5, 6, -1).mean(1)
    nearest = np.linalg.norm(embeddings[:, None] - means, axis=2).argmin(1)
    assert nearest.tolist() == np.arange(5).repeat(6).tolist()


def test_every_linear_layer_is_int8_and_cannot_overflow_16_bits(weights):
    (scan,) = [e for e in tiny(weights, fast=True).graph().graph.node if e.op_type == "Scan"]
    graph = onnx.helper.get_node_attr_value(scan, "body")
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    layers = [constants[node.input[1]] for node in graph.node if node.op_type == "MatMulInteger"]
    assert len(layers) == 4 * 6
    assert all(2 * 255 * abs(each.astype(int)).max() < 2**15 for each in layers)


def test_each_view_is_the_same_without_the_others(weights, blobs):
    whole, pixels = tiny(weights), blobs(2, SIZE)
    views = whole.encoding.views
    parts = [tiny(weights, views=[view]).embed(pixels) for view in views]
    np.testing.assert_allclose(np.hstack(parts), whole.embed(pixels), atol=1e-5)


def test_a_pickled_encoder_carries_its_weights(tmp_path, blobs):
    file = tiny_dinov2.write_weights(tmp_path / "weights")
    encoder, pixels = tiny(str(file), fast=True), blobs(1, SIZE)
    wanted, sent = encoder.embed(pixels), pickle.dumps(encoder)
    file.unlink()
    assert np.array_equal(pickle.loads(sent).embed(pixels), wanted)


def test_a_damaged_or_unwritable_cache_changes_nothing(weights, blobs, tmp_path, monkeypatch):
    monkeypatch.setenv("EVERLEARN_CACHE", str(tmp_path))
    pixels = blobs(1, SIZE)
    wanted = tiny(weights).embed(pixels)
    (cached,) = (tmp_path / "encoders").iterdir()
    content = cached.read_bytes()
    cached.write_bytes(content[:-30000] + bytes(4096) + content[4096 - 30000 :])
    assert np.array_equal(tiny(weights).embed(pixels), wanted)
    assert cached.read_bytes() == content
    monkeypatch.setenv("EVERLEARN_CACHE", str(cached / "under-a-file"))
    assert np.array_equal(tiny(weights).embed(pixels), wanted)


def test_refusals(weights, tmp_path):
    with pytest.raises(InputError, match="Use 56"):
        describe(NAME, weights, 60)
    with pytest.raises(InputError, match="4 depths"):
        describe(NAME, weights, depths=[5])
    encoding = describe(NAME, weights)
    with pytest.raises(InputError, match=encoding.sha256):
        load_encoder(encoding, str(tiny_dinov2.write_weights(tmp_path / "other", seed=1)))
    with pytest.raises(InputError, match="version 2"):
        load_encoder(dataclasses.replace(encoding, int8_recipe=2), weights)
    with pytest.raises(InputError, match="no device"):
        check_device("cuda:99")


def test_damaged_weights_are_named(tmp_path, blobs):
    good, key, file = tiny_dinov2.tensors(), "encoder.layer.1.mlp.fc1.bias", tmp_path / "weights"
    for fault, tensors in {
        "is missing": {name: each for name, each in good.items() if name != key},
        "has shape": good | {key: np.ones(2, np.float32)},
        "is not finite": good | {key: good[key] * np.nan},
    }.items():
        save_file(tensors, file)
        with pytest.raises(InputError, match=f"{key} {fault}"):
            tiny(str(file)).embed(blobs(1, SIZE))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="not a safetensors file"):
        tiny(str(file))


def test_what_needs_torch_names_the_extra(weights, tmp_path, monkeypatch):
    monkeypatch.setitem(extras._MODULES, "research", ("no_such_module",))
    save_file({"cls_token": np.ones(1)}, tmp_path / "timm")
    for needs_torch in (
        lambda: describe("resnet18"),
        lambda: describe(NAME, str(tmp_path / "timm")),
        lambda: check_device("cuda"),
    ):
        with pytest.raises(InputError, match=r"everlearn\[research\]"):
            needs_torch()
    check_device("auto")
    assert load_encoder(describe(NAME, weights), weights, "auto").graph()


def test_a_second_start_imports_neither_torch_nor_onnx(weights, blobs):
    tiny(weights, fast=True).embed(blobs(1, SIZE))
    program = f"""
import sys, numpy
from everlearn.encoders.factory import describe, load_encoder
encoder = load_encoder(describe({NAME!r}, {weights!r}, {SIZE}, fast=True), {weights!r}, "cpu")
pixels = numpy.zeros((1, 3, {SIZE}, {SIZE}), numpy.uint8)
encoder.evidence(pixels[0], encoder.embed(pixels)[0])
sys.exit("torch" in sys.modules or "onnx" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
