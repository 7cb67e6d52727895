"""A run's checkpoint. While it runs, large frozen weights are written once, to a second file."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from everlearn.core import tensor_file
from everlearn.core.errors import InputError
from everlearn.core.versions import NewerFormatError
from everlearn.experiments.migrations import upgrade_checkpoint

CHECKPOINT_FILE = "checkpoint.safetensors"
FROZEN_FILE = "frozen.safetensors"
_WHOLE, _SPLIT = 1, 2  # format versions
_WORTH_A_FILE = 8_000_000  # bytes


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.file, self.frozen_file = folder / CHECKPOINT_FILE, folder / FROZEN_FILE
        self.frozen: dict[str, str] = {}
        """The digest of each tensor in the frozen file."""

    def save(self, learner: nn.Module, notes: Mapping[str, Any], whole: bool = False) -> None:
        state = learner.state_dict()
        if not whole and not self.frozen:
            self._write_frozen(learner, state)
        # A teacher is frozen too, and yet it changes, so each tensor is compared.
        same = {
            key: digest
            for key, digest in ({} if whole else self.frozen).items()
            if key in state and _digest(state[key]) == digest
        }
        rest = {key: tensor for key, tensor in state.items() if key not in same}
        version = _SPLIT if same else _WHOLE
        tensor_file.save(self.file, rest, {**notes, "frozen": same}, "checkpoint", version)
        if whole:
            self.frozen = {}
            self.frozen_file.unlink(missing_ok=True)

    def load(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        state, notes = read_checkpoint(self.file)
        self.frozen = notes.get("frozen", {})
        return state, notes

    def _write_frozen(self, learner: nn.Module, state: Mapping[str, Tensor]) -> None:
        weights = learner.named_parameters()
        frozen = {key: state[key] for key, one in weights if not one.requires_grad and key in state}
        if sum(tensor.nbytes for tensor in frozen.values()) >= _WORTH_A_FILE:
            digests = {key: _digest(tensor) for key, tensor in frozen.items()}
            tensor_file.save(self.frozen_file, frozen, digests, "frozen weights", _WHOLE)
            self.frozen = digests


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        state, notes = tensor_file.load(path, "checkpoint", _SPLIT)
        if wanted := notes.get("frozen"):
            frozen, held = tensor_file.load(path.with_name(FROZEN_FILE), "frozen weights", _WHOLE)
            if not wanted.items() <= held.items():
                raise InputError(f"The {FROZEN_FILE} beside {path} is that of another run.")
            state |= {key: frozen[key] for key in wanted}
    except InputError as error:
        if not path.exists() or isinstance(error, NewerFormatError):
            raise
        what = path.name if FROZEN_FILE in str(error) else "it"
        raise InputError(f"{error} Restore it, or delete {what} to start the run again.") from None
    return state, upgrade_checkpoint(notes, path)


def _digest(tensor: Tensor) -> str:
    data = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    return f"{list(tensor.shape)}{hashlib.sha256(data.data).hexdigest()[:16]}"
