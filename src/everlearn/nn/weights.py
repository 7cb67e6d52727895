"""Pre-trained weights as tensors, and the record of which ones were used."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from everlearn.core.errors import InputError
from everlearn.core.folders import cache_folder
from everlearn.encoders.weights import cannot_fetch, find_weights, not_safetensors, revision_of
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
        return revision_of(self.value.get("source", ""))

    def get_extra_state(self) -> Tensor:
        text = json.dumps(self.value, sort_keys=True)
        return torch.tensor(list(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.value = json.loads(bytes(state.tolist()))


def fetch_weights(
    name: str, local_file: str | None = None, revision: str | None = None, sha256: str | None = None
) -> tuple[dict[str, Tensor], Record]:
    """The tensors of the model `name`, and a record of their `name`, `source` and `sha256`.

    `revision` and `sha256` pin the weights, as `find_weights` describes.
    """
    if local_file is None and name == SSDLITE:
        found = find_weights(name, None, str(_download_ssdlite()), sha256=sha256)
        found = replace(found, source=SSDLITE_URL)
    else:
        found = find_weights(name, _repository(name, local_file), local_file, revision, sha256)
    path = found.path
    # torchvision publishes SSDlite as a PyTorch archive only.
    archive = path.suffix == ".bin" or (name == SSDLITE and path.suffix in (".pth", ".pt"))
    tensors = _read_archive(path) if archive else _read_safetensors(path)
    return tensors, {"name": name, "source": found.source, "sha256": found.sha256}


def _repository(name: str, local_file: str | None) -> str | None:
    try:
        return registry.repository(name)
    except InputError:
        if local_file is None:
            raise
        return None


def _download_ssdlite() -> Path:
    import pooch

    file = SSDLITE_URL.rpartition("/")[2]
    try:
        path = Path(pooch.retrieve(SSDLITE_URL, None, file, cache_folder() / "weights"))
    except (OSError, ValueError) as error:
        raise cannot_fetch(SSDLITE, SSDLITE_URL, error) from error
    # torchvision publishes only the start of the SHA-256, in the file's name.
    if not pooch.file_hash(path).startswith(path.stem.rpartition("-")[2]):
        path.unlink()
        raise cannot_fetch(SSDLITE, SSDLITE_URL, ValueError("invalid hash"))
    return path


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError:
        raise not_safetensors(path) from None


def _read_archive(path: Path) -> dict[str, Tensor]:
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged archive can fail in any way
        tensors = None
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise InputError(f"{path} is damaged or holds more than tensors. Replace it.")
    return tensors
