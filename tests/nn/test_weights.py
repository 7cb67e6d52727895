import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

from everlearn.core.errors import InputError
from everlearn.nn import weights
from everlearn.nn.encoders.encoder import Encoder
from everlearn.nn.weights import fetch_weights

TINY = "test_resnet"


@pytest.fixture
def save(tmp_path):
    def save(state):
        save_file(state, tmp_path / "model.safetensors")
        return str(tmp_path / "model.safetensors")

    return save


@pytest.fixture
def state():
    return timm.create_model(TINY).state_dict()


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_):
        raise OSError("Try again later. Or not.") from ConnectionError("Connection refused")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)


def test_the_record_follows_the_files_bytes(save, tmp_path):
    for length in (1, 2):
        file = save({"a": torch.ones(length)})
        digest = hashlib.sha256((tmp_path / "model.safetensors").read_bytes()).hexdigest()
        tensors, record = fetch_weights("any", file)
        assert tensors["a"].tolist() == [1] * length
        assert record == {"name": "any", "source": file, "sha256": digest}
    assert fetch_weights("any", str(tmp_path))[1]["sha256"] == digest


def test_a_refusal_gives_its_status_and_no_broken_address(offline, monkeypatch):
    def refuse(*_):
        raise OSError(f"Client error '404 Not Found' for url 'https://hub.invalid/{'x' * 90}'")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"\(Client error '404 Not Found'\)\. Get https"):
        fetch_weights("owner/model")


def test_a_cached_model_needs_no_network(offline, monkeypatch, save):
    cache = {("timm/resnet18.a1_in1k", "model.safetensors"): save({"a": torch.ones(1)})}
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *key: cache[key])
    for name in ("resnet18", "resnet18.a1_in1k", "timm/resnet18.a1_in1k"):
        assert "huggingface.co/timm/resnet18.a1_in1k/" in fetch_weights(name, None)[1]["source"]


def test_a_failed_download_says_what_to_do(offline):
    address = "timm/tf_efficientnet_lite0.in1k/resolve/main/model.safetensors"
    with pytest.raises(InputError, match=f"Connection refused.*{address}.*model.encoder_weights="):
        Encoder("tf_efficientnet_lite0")
    with pytest.raises(InputError, match="publishes no weights"):
        fetch_weights("resnet200", None)


def test_missing_and_damaged_files(save, state, tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*nowhere"):
        fetch_weights(TINY, str(tmp_path / "nowhere"))
    save(state)
    (tmp_path / "cut").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-9])
    (tmp_path / "empty").touch()
    torch.save(state, tmp_path / "pickled.pth")
    for name in ("cut", "empty", "pickled.pth"):
        with pytest.raises(InputError, match="not a safetensors file"):
            fetch_weights(TINY, str(tmp_path / name))


def test_weights_that_do_not_fit(save, state):
    key = "layer2.0.conv1.weight"
    twice = {f"{net}.{name}": each.clone() for net in "qk" for name, each in state.items()}
    cases = {
        f"{key} is missing": {name: each for name, each in state.items() if name != key},
        rf"{key} has shape \(2,\)": state | {key: torch.ones(2)},
        f"{key} is not finite": state | {key: state[key] * torch.nan},
        "more blocks in layer2": state | {"layer2.1.conv1.weight": torch.ones(2)},
        "several networks": twice,
    }
    for message, tensors in cases.items():
        with pytest.raises(InputError, match=message):
            Encoder(TINY, save(tensors))


@pytest.mark.parametrize("prefix", ["module.encoder_q.", "_feature_blocks."])
def test_self_supervised_checkpoints_with_a_prefix_and_half_precision(save, state, prefix):
    encoder = Encoder(TINY, save({prefix + key: each.half() for key, each in state.items()}))
    for key, tensor in encoder.network.state_dict().items():
        assert torch.equal(tensor, state[key].half().to(tensor))


def test_dino_resnet50_gives_the_maps_of_transformers(save):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(depths=[3, 4], hidden_sizes=[256, 512])
    reference = transformers.ResNetModel(config).eval()
    encoder = Encoder("facebook/dino-resnet-50", save(reference.state_dict()), layers=(1, 2))
    images = 255 * torch.rand(2, 3, 32, 32)
    expected = reference((images - encoder.mean) / encoder.std, output_hidden_states=True)
    torch.testing.assert_close(encoder(images), expected.hidden_states[1:], atol=1e-3, rtol=1e-3)


@pytest.fixture
def serve_ssdlite(tmp_path, monkeypatch):
    """Puts a file on a loopback server, in the place of torchvision's."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    server = HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("EVERLEARN_CACHE", str(tmp_path / "cache"))

    def serve(content):
        torch.save(content, tmp_path / "new")
        digest = hashlib.sha256((tmp_path / "new").read_bytes()).hexdigest()
        file = (tmp_path / "new").rename(tmp_path / f"ssdlite-{digest[:8]}.pth")
        url = f"http://127.0.0.1:{server.server_port}/{file.name}"
        monkeypatch.setattr(weights, "SSDLITE_URL", url)
        return file

    yield serve
    server.shutdown()
    server.server_close()


def test_ssdlite_gives_the_maps_of_torchvisions_detector(serve_ssdlite):
    detector = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None)
    blocks, images = detector.backbone.features[0], 255 * torch.rand(4, 3, 64, 64)
    for norm in blocks.modules():
        norm.momentum = 1  # take on the statistics below, or the untrained maps fade to zero
    blocks(images / 127.5 - 1)
    expected = [blocks.eval()[: last + 1](images / 127.5 - 1) for last in (2, 4, 7, 11)]
    expected[3] = torch.max_pool2d(expected[3], 2)

    file = serve_ssdlite(detector.state_dict())
    by_hand, downloaded = Encoder("ssdlite", str(file)), Encoder("ssdlite")
    file.unlink()
    for encoder in (by_hand, downloaded, Encoder("ssdlite")):
        assert encoder.channels == (24, 40, 80, 112)
        torch.testing.assert_close(encoder(images), expected, atol=1e-3, rtol=1e-3)


def test_a_bad_ssdlite_download_leaves_nothing(serve_ssdlite, tmp_path):
    file = serve_ssdlite({"a": torch.ones(1)})
    file.write_text("<html>Moved</html>")
    with pytest.raises(InputError, match=r"invalid hash.*model.encoder_weights="):
        fetch_weights("ssdlite", None)
    file.unlink()
    with pytest.raises(InputError, match=r"404.*model.encoder_weights="):
        fetch_weights("ssdlite", None)
    assert not list((tmp_path / "cache" / "weights").iterdir())


def test_an_ssdlite_archive_cannot_run_code(serve_ssdlite, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    serve_ssdlite({"a": Payload()})
    with pytest.raises(InputError, match="more than tensors"):
        fetch_weights("ssdlite", None)
    assert not (tmp_path / "ran").exists()
