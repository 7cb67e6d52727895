"""One safetensors file: named tensors, and JSON metadata with a kind and a format version."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from everlearn.core.errors import InputError
from everlearn.core.files import replacing
from everlearn.core.versions import require_version

_KEY = "everlearn"
_LARGEST_HEADER = 100_000_000  # safetensors reads no larger one
_TYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint64: "U64",
    torch.uint32: "U32",
    torch.uint16: "U16",
    torch.uint8: "U8",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.complex64: "C64",
    torch.bool: "BOOL",
}


def save(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any], kind: str, version: int
) -> int:
    """Replace `path` atomically, and return its checksum."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # Through JSON once, so that the checksum is of what a reader will get back.
    stamped = json.loads(json.dumps({**metadata, "kind": kind, "format_version": version}))
    checksum = _checksum(plain, stamped)
    _write(path, plain, json.dumps({**stamped, "checksum": checksum}, allow_nan=False))
    return checksum


def _write(path: Path, tensors: Mapping[str, Tensor], metadata: str) -> None:
    """safetensors' own writers either copy all tensors twice, or use a scratch file of their own,
    which a kill would leave behind with private images in it.
    """
    entries: dict[str, Any] = {"__metadata__": {_KEY: metadata}}
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))  # aligned
    end = 0
    for name in names:
        tensor, start, end = tensors[name], end, end + tensors[name].nbytes
        entries[name] = {
            "dtype": _TYPES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": (start, end),
        }
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > _LARGEST_HEADER:
        raise InputError(f"Cannot write {path}: its header would be past the limit of 100 MB.")
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines(_bytes(tensors[name]) for name in names)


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
