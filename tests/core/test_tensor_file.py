import pickle

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from everlearn.core import tensor_file
from everlearn.core.errors import EverlearnError, InputError


def save(path, version=1):
    tensor_file.save(path, {"x": torch.arange(100.0)}, {"note": "ひ"}, "model", version)
    return path


@given(
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from([torch.float32, torch.float64, torch.int64, torch.uint8, torch.bool]),
)
def test_any_tensor_comes_back(tmp_path, shape, dtype):
    tensor = (torch.rand(shape) * 2).to(dtype)
    shared = {"a": tensor, "b": tensor.permute(*reversed(range(len(shape))) if shape else [()])}
    tensor_file.save(tmp_path / "f", shared, {"n": 1}, "model", 1)
    loaded, metadata = tensor_file.load(tmp_path / "f", "model", 1)
    assert all(torch.equal(loaded[name], shared[name]) for name in shared)
    assert (loaded["a"].dtype, metadata["n"]) == (dtype, 1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:-1] + b"\xff", "checksum"),
        (lambda data: data.replace(b"note", b"nose"), "checksum"),
        (lambda data: data.replace(b"F32", b"I32"), "checksum"),
        (lambda data: pickle.dumps({"x": 1}), "not a model file"),
    ],
)
def test_damage_is_named(tmp_path, damage, message):
    path = save(tmp_path / "f")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        tensor_file.load(path, "model", 1)


def test_other_kinds_newer_versions_and_missing_files_are_refused(tmp_path):
    path = save(tmp_path / "f", version=2)
    with pytest.raises(InputError, match="format version 2"):
        tensor_file.load(path, "model", 1)
    with pytest.raises(InputError, match="not an everlearn checkpoint"):
        tensor_file.load(path, "checkpoint", 2)
    with pytest.raises(InputError, match="no model file"):
        tensor_file.load(tmp_path / "typo", "model", 1)


def test_a_header_past_the_formats_limit_is_named(tmp_path):
    with pytest.raises(EverlearnError, match="too large"):
        tensor_file.save(tmp_path / "f", {}, {"names": "x" * 10**8}, "model", 1)
    assert not list(tmp_path.iterdir())


def test_a_write_that_fails_half_way_keeps_the_old_file(tmp_path, monkeypatch):
    path = save(tmp_path / "f")
    before = path.read_bytes()

    def half(tensors, file, metadata):
        file.write_bytes(b"half")
        raise safetensors.SafetensorError("No space left on device")

    monkeypatch.setattr(safetensors.torch, "save_file", half)
    with pytest.raises(EverlearnError, match="No space left"):
        save(path, version=2)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_save_removes_what_a_kill_left_and_has_the_usual_mode(tmp_path):
    (tmp_path / ".f.writing").mkdir()
    (tmp_path / ".f.writing" / ".tmp123").touch()
    (usual := tmp_path / "usual").touch()
    path = save(tmp_path / "f")
    assert set(tmp_path.iterdir()) == {path, usual}
    assert path.stat().st_mode == usual.stat().st_mode


def test_the_library_reads_every_type_and_shape_back(tmp_path):
    whole = torch.arange(6).view(2, 3)
    tensors = {str(kind): whole.to(kind) for kind in (torch.bool, torch.uint8, torch.bfloat16)}
    tensors |= {"scalar": torch.tensor(1.5), "empty": torch.zeros(0, 3), "ひ": whole.T}
    tensors |= {"whole": whole, "part": whole[1], "column": whole[:1, 1]}
    tensor_file.save(tmp_path / "file", tensors, {}, "test", 1)
    found = safetensors.torch.load_file(tmp_path / "file")
    assert {name: (t.dtype, t.tolist()) for name, t in found.items()} == {
        name: (t.dtype, t.tolist()) for name, t in tensors.items()
    }
