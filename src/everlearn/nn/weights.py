"""Pre-trained weights: where they come from, and the record of which ones were used."""

import hashlib
import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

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
_HUB_FILE = "model.safetensors"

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

    def get_extra_state(self) -> Tensor:
        text = json.dumps(self.value, sort_keys=True)
        return torch.tensor(list(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.value = json.loads(bytes(state.tolist()))


def fetch_weights(name: str, local_file: str | None = None) -> tuple[dict[str, Tensor], Record]:
    """The tensors of the model `name`, and a record of their `name`, `source` and `sha256`."""
    if local_file is not None:
        path, source = user_path(local_file), local_file
        if path.is_dir():
            path /= _HUB_FILE
    elif name == SSDLITE:
        path, source = _download_ssdlite(), SSDLITE_URL
    else:
        repository = registry.repository(name)
        path = _download_from_hub(repository)
        source = f"https://huggingface.co/{repository}/blob/{path.parent.name}/{_HUB_FILE}"
    try:
        status = path.stat()
        # torchvision publishes SSDlite as a PyTorch archive only.
        archive = name == SSDLITE and path.suffix in (".pth", ".pt")
        tensors = _read_archive(path) if archive else _read_safetensors(path)
        digest = _sha256(path.resolve(), status.st_size, status.st_mtime_ns)
    except OSError as error:
        raise InputError(
            f"Cannot read the encoder's weights at {path}: {error.strerror or error}. "
            "Check model.encoder_weights."
        ) from None
    return tensors, {"name": name, "source": source, "sha256": digest}


def _download_from_hub(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, _HUB_FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, _HUB_FILE))
    except Exception as error:  # the hub's errors share no base, and vary with its HTTP client
        address = f"https://huggingface.co/{repository}/resolve/main/{_HUB_FILE}"
        raise _cannot_fetch(repository, address, error) from error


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


@lru_cache(maxsize=64)
def _sha256(path: Path, size: int, modified: int) -> str:
    """`size` and `modified` make a changed file miss the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
