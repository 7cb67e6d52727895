"""One safetensors file: named tensors, and JSON metadata with a kind and a format version."""

import json
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import replacing
from everlearn.core.versions import require_version

_KEY = "everlearn"


def save(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any], kind: str, version: int
) -> int:
    """Replace `path` atomically, and return its checksum."""
    plain = _separate(tensors)
    # Through JSON once, so that the checksum is of what a reader will get back.
    stamped = json.loads(json.dumps({**metadata, "kind": kind, "format_version": version}))
    checksum = _checksum(plain, stamped)
    _write(path, plain, json.dumps({**stamped, "checksum": checksum}, allow_nan=False))
    return checksum


def _separate(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """On the CPU, and each in memory of its own, as safetensors requires. Few need a copy."""
    plain, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu()
        storage = tensor.untyped_storage().data_ptr()
        if storage in storages or not tensor.is_contiguous() or tensor.numel() <= 1:
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        storages.add(storage)
        plain[name] = tensor
    return plain


def _write(path: Path, tensors: dict[str, Tensor], metadata: str) -> None:
    # safetensors has a scratch file of its own. In here, the next save removes what a kill leaves.
    folder = path.with_name(f".{path.name}.writing")
    try:
        with replacing(path) as scratch:
            folder.mkdir(exist_ok=True)
            safetensors.torch.save_file(tensors, folder / "file", {_KEY: metadata})
            shutil.copymode(scratch, folder / "file")
            shutil.move(folder / "file", scratch)
    except safetensors.SafetensorError as error:
        raise EverlearnError(f"Cannot write {path}: {error}.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _bytes(tensor: Tensor) -> memoryview:
    """Of a contiguous tensor. One with no more than one element may have any strides."""
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data


def load(path: Path, kind: str, newest_version: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and metadata of a `kind` of file. The metadata holds its `format_version`."""
    if not path.is_file():
        raise InputError(f"There is no {kind} file at {path}.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = _check(path, file.metadata() or {}, kind, newest_version)
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is cut short, damaged or not a {kind} file ({error}).") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    if _checksum(tensors, metadata) != metadata.get("checksum"):
        raise InputError(f"{path} is damaged: its contents do not match their checksum.")
    return tensors, metadata


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> int:
    fields = {key: value for key, value in metadata.items() if key != "checksum"}
    forms = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    total = zlib.crc32(json.dumps([fields, forms], sort_keys=True).encode())
    for name in sorted(tensors):
        total = zlib.crc32(_bytes(tensors[name]), total)
    return total


def _check(path: Path, header: dict[str, str], kind: str, newest_version: int) -> dict[str, Any]:
    metadata = json.loads(header.get(_KEY, "{}"))
    if not isinstance(metadata, dict) or metadata.get("kind") != kind:
        raise InputError(f"{path} is not an everlearn {kind} file.")
    require_version(path, metadata.get("format_version"), newest_version)
    return metadata
