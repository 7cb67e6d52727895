"""Weights from the hub, with a stand-in for its client that fills a real cache folder."""

import hashlib

import huggingface_hub
import pytest
import torch
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import save

from everlearn import InputError
from everlearn.nn.weights import WeightsRecord, fetch_weights

NAME, SAFE, BIN = "owner/model", "model.safetensors", "pytorch_model.bin"
OLD, NEW = "a" * 40, "b" * 40
FIRST, SECOND = (save({"w": torch.tensor([value])}) for value in (1, 2))
FIRST_HASH = hashlib.sha256(FIRST).hexdigest()


class Hub:
    def __init__(self, cache):
        self.cache, self.commits, self.requests = cache, {OLD: {SAFE: FIRST}}, []

    def download(self, repository, file, revision=None):
        self.requests.append((repository, file, revision))
        commit = revision or list(self.commits)[-1]
        if commit not in self.commits:
            raise OSError("No such revision")
        if file not in self.commits[commit]:
            raise EntryNotFoundError("404")
        folder = self.cache / f"models--{repository.replace('/', '--')}"
        for part in (f"snapshots/{commit}", "refs"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        if revision is None:
            (folder / "refs/main").write_text(commit)
        (folder / "snapshots" / commit / file).write_bytes(self.commits[commit][file])
        return str(folder / "snapshots" / commit / file)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub.cache))
    return hub


def fetch(*arguments, **pins):
    tensors, record = fetch_weights(*arguments, **pins)
    return int(tensors["w"]), WeightsRecord(record).revision


def test_a_pinned_commit_is_requested_after_main_has_moved(hub):
    hub.commits[NEW] = {SAFE: SECOND}
    assert fetch(NAME) == (2, NEW)
    assert fetch(NAME, revision=OLD, sha256=FIRST_HASH) == (1, OLD)


def test_a_hash_alone_finds_the_cached_snapshot(hub, tmp_path):
    fetch(NAME)
    hub.commits[NEW] = {SAFE: SECOND}
    hub.download(NAME, SAFE)
    hub.requests.clear()
    (tmp_path / "replaced").write_bytes(SECOND)
    for file in (None, str(tmp_path / "gone"), str(tmp_path / "replaced")):
        assert fetch(NAME, file, sha256=FIRST_HASH) == (1, OLD)
    assert not hub.requests


def test_other_weights_never_stand_in(hub, tmp_path):
    hub.commits = {NEW: {SAFE: SECOND}}
    for revision in (None, OLD):
        with pytest.raises(InputError, match=f"needs the weights .* {FIRST_HASH}"):
            fetch(NAME, revision=revision, sha256=FIRST_HASH)
    with pytest.raises(InputError, match=r"Cannot read .*gone"):
        fetch(NAME, str(tmp_path / "gone"), sha256=FIRST_HASH)


def test_the_same_weights_will_do_when_the_commit_is_gone(hub):
    hub.commits = {NEW: {SAFE: FIRST}}
    assert fetch(NAME, revision=OLD, sha256=FIRST_HASH) == (1, NEW)


def test_a_timm_name_without_a_tag_gets_the_default_tag(hub):
    fetch("timm/resnet18")
    assert hub.requests == [("timm/resnet18.a1_in1k", SAFE, None)]


def test_a_bin_file_is_read_as_tensors_only(hub, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    def publish(value):
        torch.save({"w": value}, tmp_path / BIN)
        hub.commits[OLD] = {BIN: (tmp_path / BIN).read_bytes()}

    publish(torch.tensor(3))
    assert fetch(NAME) == fetch(NAME) == (3, OLD)
    assert len(hub.requests) == 2  # both by the first call
    assert fetch(NAME, str(tmp_path)) == (3, None)
    publish(Payload())
    with pytest.raises(InputError, match="more than tensors"):
        fetch("owner/other")
    assert not (tmp_path / "ran").exists()
    hub.commits[OLD] = {}
    with pytest.raises(InputError, match=f"no {SAFE} or {BIN}"):
        fetch("owner/empty")
