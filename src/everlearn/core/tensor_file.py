"""One safetensors file: named tensors, and JSON metadata with a kind and a format version."""

import json
import zlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from everlearn.core.errors import InputError
from everlearn.core.files import replacing
from everlearn.core.versions import require_version

_KEY = "everlearn"


def save(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any], kind: str, version: int
) -> int:
    """Replace `path` atomically, and return its checksum."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    owners = Counter(tensor.untyped_storage().data_ptr() for tensor in plain.values())
    for name, tensor in plain.items():
        storage = tensor.untyped_storage()
        if owners[storage.data_ptr()] > 1 or storage.nbytes() != tensor.nbytes:
            plain[name] = tensor.clone()  # safetensors refuses tensors that share memory
    # Through JSON once, so that the checksum is of what a reader will get back.
    stamped = json.loads(json.dumps({**metadata, "kind": kind, "format_version": version}))
    checksum = _checksum(plain, stamped)
    header = json.dumps({**stamped, "checksum": checksum}, allow_nan=False)
    with replacing(path) as scratch:
        try:
            scratch.write_bytes(safetensors.torch.save(plain, {_KEY: header}))
        except safetensors.SafetensorError as error:
            raise InputError(f"Cannot write {path}: it would be past a limit ({error}).") from None
    return checksum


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
        if tensors[name].numel():
            total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return total


def _check(path: Path, header: dict[str, str], kind: str, newest_version: int) -> dict[str, Any]:
    metadata = json.loads(header.get(_KEY, "{}"))
    if not isinstance(metadata, dict) or metadata.get("kind") != kind:
        raise InputError(f"{path} is not an everlearn {kind} file.")
    require_version(path, metadata.get("format_version"), newest_version)
    return metadata
