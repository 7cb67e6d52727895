import errno
import os
import pickle
from pathlib import Path

import pytest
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
    with pytest.raises(InputError, match="past a limit"):
        tensor_file.save(tmp_path / "f", {}, {"names": "x" * 10**8}, "model", 1)
    assert not list(tmp_path.iterdir())


def test_a_write_that_fails_half_way_keeps_the_old_file(tmp_path, monkeypatch):
    path = save(tmp_path / "f")
    before = path.read_bytes()

    def half(scratch, data):
        with scratch.open("wb") as file:
            file.write(data[:50])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(EverlearnError, match="No space left"):
        save(path, version=2)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
