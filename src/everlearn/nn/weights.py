"""Pre-trained weights: where they come from, and the record of which ones were used."""

import hashlib
import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from everlearn.core.errors import InputError
from everlearn.core.folders import cache_folder, user_path
from everlearn.nn.encoders import registry
from everlearn.nn.encoders.registry import SSDLITE

Record = dict[str, str]

SSDLITE_URL = "https://download.pytorch.org/models/ssdlite320_mobilenet_v3_large_coco-a79551df.pth"
_FILES = ("model.safetensors", "pytorch_model.bin")

_saved_state_follows: ContextVar[bool] = ContextVar("saved_state_follows", default=False)


@contextmanager
def from_saved_state() -> Iterator[None]:
    """Encoders built in the block fetch nothing. They cannot run until a state is loaded."""
    token = _saved_state_follows.set(True)
    try:
        yield
    finally:
        _saved_state_follows.reset(token)


def saved_state_follows() -> bool:
    return _saved_state_follows.get()


class WeightsRecord(nn.Module):
    """Keeps the record of an encoder's weights in `state_dict`. Empty until there are weights."""

    def __init__(self, value: Record | None = None) -> None:
        super().__init__()
        self.value: Record = value or {}

    @property
    def revision(self) -> str | None:
        """The commit on the Hugging Face hub, if the weights came from there."""
        found = re.match(r"https://huggingface.co/.+/blob/(\w+)/", self.value.get("source", ""))
        return found[1] if found else None

    def get_extra_state(self) -> Tensor:
        text = json.dumps(self.value, sort_keys=True)
        return torch.tensor(list(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.value = json.loads(bytes(state.tolist()))


def fetch_weights(
    name: str, local_file: str | None = None, revision: str | None = None, sha256: str | None = None
) -> tuple[dict[str, Tensor], Record]:
    """The tensors of the model `name`, and a record of their `name`, `source` and `sha256`.

    `revision` is a commit on the hub. With `sha256` only those weights will do, and they are also
    looked for in the hub's cache: the file may be gone, or the hub may have newer ones.
    """
    try:
        path, source = _locate(name, local_file, revision, sha256)
        record = {"name": name, "source": source, "sha256": _sha256(path)}
        require_hash(record, sha256)
        # torchvision publishes SSDlite as a PyTorch archive only.
        archive = path.suffix == ".bin" or (name == SSDLITE and path.suffix in (".pth", ".pt"))
        tensors = _read_archive(path) if archive else _read_safetensors(path)
    except OSError as error:
        raise InputError(
            f"Cannot read the encoder's weights at {error.filename or local_file}: "
            f"{error.strerror or error}. Check model.encoder_weights."
        ) from None
    return tensors, record


def require_hash(record: Record, sha256: str | None) -> None:
    if sha256 not in (None, record["sha256"]):
        raise InputError(
            f"The model needs the weights of {record['name']} with SHA-256 {sha256}, but "
            f"{record['source']} holds others. Give them with model.encoder_weights=FILE."
        )


def _locate(
    name: str, local_file: str | None, revision: str | None, sha256: str | None
) -> tuple[Path, str]:
    """The file to read, and its source as a record names it."""
    if local_file is None and name == SSDLITE:
        return _download_ssdlite(), SSDLITE_URL
    if local_file is None:
        repository = registry.repository(name)
        path = _cached_by_hash(repository, sha256) or _from_hub(repository, revision, sha256)
        return path, _address(repository, path)
    path = user_path(local_file)
    if path.is_dir():
        path = next((path / file for file in _FILES if (path / file).exists()), path / _FILES[0])
    if sha256 and not (path.is_file() and _sha256(path) == sha256):
        with suppress(InputError):  # the hub may have no weights of this name
            repository = registry.repository(name)
            if cached := _cached_by_hash(repository, sha256):
                return cached, _address(repository, cached)
    return path, local_file


def _address(repository: str, snapshot_file: Path) -> str:
    commit, file = snapshot_file.parts[-2:]
    return f"https://huggingface.co/{repository}/blob/{commit}/{file}"


def _cached_by_hash(repository: str, sha256: str | None) -> Path | None:
    if sha256 is None:
        return None
    from huggingface_hub.constants import HF_HUB_CACHE

    snapshots = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    paths = (path for file in _FILES for path in sorted(snapshots.glob(f"*/{file}")))
    return next((path for path in paths if path.is_file() and _sha256(path) == sha256), None)


def _from_hub(repository: str, revision: str | None, sha256: str | None) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    pinned: dict[str, Any] = {"revision": revision} if revision else {}
    for file in () if sha256 else _FILES:  # with a hash, the cache has been searched already
        if isinstance(cached := try_to_load_from_cache(repository, file, **pinned), str):
            return Path(cached)
    errors = []
    for file in _FILES:
        try:
            return Path(hf_hub_download(repository, file, **pinned))
        except Exception as error:  # the hub's errors share no base, and vary with its HTTP client
            errors.append(error)
            unreachable = isinstance(error, LocalEntryNotFoundError)
            if unreachable or not isinstance(error, EntryNotFoundError):
                break
    if revision and sha256:  # a mirror, or a rewritten history, may lack the commit
        with suppress(InputError):
            return _from_hub(repository, None, sha256)
    address = f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{file}"
    if len(errors) == len(_FILES) and isinstance(errors[-1], EntryNotFoundError):
        raise InputError(
            f"Cannot fetch the weights of {repository!r}: the hub has no {' or '.join(_FILES)} "
            "for it. Give a file with model.encoder_weights=FILE."
        )
    raise _cannot_fetch(repository, address, errors[-1]) from errors[-1]


def _download_ssdlite() -> Path:
    import pooch

    file = SSDLITE_URL.rpartition("/")[2]
    try:
        path = Path(pooch.retrieve(SSDLITE_URL, None, file, cache_folder() / "weights"))
    except (OSError, ValueError) as error:
        raise _cannot_fetch(SSDLITE, SSDLITE_URL, error) from error
    # torchvision publishes only the start of the SHA-256, in the file's name.
    if not pooch.file_hash(path).startswith(path.stem.rpartition("-")[2]):
        path.unlink()
        raise _cannot_fetch(SSDLITE, SSDLITE_URL, ValueError("invalid hash"))
    return path


def _cannot_fetch(name: str, address: str, error: Exception) -> InputError:
    # The hub wraps the telling error (a status, a refused connection) in a vague one.
    cause = error.__cause__ or error
    sentence = re.split(r"\.\s|\n| for url ", str(cause).strip())[0]
    reason = textwrap.shorten(sentence, 100, placeholder="…") or type(cause).__name__
    return InputError(
        f"Cannot fetch the weights of {name!r} ({reason}). Get {address} another way, "
        "then give its path with model.encoder_weights=FILE."
    )


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError:
        raise InputError(
            f"{path} is damaged or is not a safetensors file. Replace it with a fresh download, "
            "or convert a PyTorch checkpoint with safetensors.torch.save_file."
        ) from None


def _read_archive(path: Path) -> dict[str, Tensor]:
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged archive can fail in any way
        tensors = None
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise InputError(f"{path} is damaged or holds more than tensors. Replace it.")
    return tensors


def _sha256(path: Path) -> str:
    status = path.stat()
    return _hash_file(path.resolve(), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=64)
def _hash_file(path: Path, size: int, modified: int) -> str:
    """`size` and `modified` make a changed file miss the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
