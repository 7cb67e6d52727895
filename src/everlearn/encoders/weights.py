"""Where a network's weights are, and the check that they are the ones a model was taught with."""

import hashlib
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.folders import user_path

_FILES = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    source: str
    """Its address, or its name as the user gave it."""
    sha256: str


def find_weights(
    name: str,
    repository: str | None,
    local_file: str | None,
    revision: str | None = None,
    sha256: str | None = None,
) -> WeightsFile:
    """`local_file`, or else the weights in `repository` on the Hugging Face hub, at `revision`.

    With `sha256` only those weights will do, and they are also looked for in the hub's cache: the
    file may be gone, or the hub may have newer ones.
    """
    try:
        path, source = _locate(repository, local_file, revision, sha256)
        found = WeightsFile(path, source, _sha256(path))
    except OSError as error:
        raise InputError(
            f"Cannot read the encoder's weights at {error.filename or local_file}: "
            f"{error.strerror or error}. Check model.encoder_weights."
        ) from None
    require_hash(name, source, found.sha256, sha256)
    return found


def require_hash(name: str, source: str, found: str, wanted: str | None) -> None:
    if wanted not in (None, found):
        raise InputError(
            f"The model needs the weights of {name} with SHA-256 {wanted}, but "
            f"{source} holds others. Give them with model.encoder_weights=FILE."
        )


def revision_of(source: str) -> str | None:
    """The commit on the hub, if the weights came from there."""
    found = re.match(r"https://huggingface.co/.+/blob/(\w+)/", source)
    return found[1] if found else None


def cannot_fetch(name: str, address: str, error: Exception) -> InputError:
    # The hub wraps the telling error (a status, a refused connection) in a vague one.
    cause = error.__cause__ or error
    sentence = re.split(r"\.\s|\n| for url ", str(cause).strip())[0]
    reason = textwrap.shorten(sentence, 100, placeholder="…") or type(cause).__name__
    return InputError(
        f"Cannot fetch the weights of {name!r} ({reason}). Get {address} another way, "
        "then give its path with model.encoder_weights=FILE."
    )


def not_safetensors(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged or is not a safetensors file. Replace it with a fresh download, "
        "or convert a PyTorch checkpoint with safetensors.torch.save_file."
    )


def _locate(
    repository: str | None, local_file: str | None, revision: str | None, sha256: str | None
) -> tuple[Path, str]:
    if local_file is None:
        assert repository is not None
        path = _cached_by_hash(repository, sha256) or _from_hub(repository, revision, sha256)
        return path, _address(repository, path)
    path = user_path(local_file)
    if path.is_dir():
        path = next((path / file for file in _FILES if (path / file).exists()), path / _FILES[0])
    gone = sha256 and not (path.is_file() and _sha256(path) == sha256)
    if gone and repository and (cached := _cached_by_hash(repository, sha256)):
        return cached, _address(repository, cached)
    return path, local_file


def _address(repository: str, snapshot_file: Path) -> str:
    commit, file = snapshot_file.parts[-2:]
    return f"https://huggingface.co/{repository}/blob/{commit}/{file}"


def _cached_by_hash(repository: str, sha256: str | None) -> Path | None:
    """The hub's own `scan_cache_dir` would read every other repository too, at each start."""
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
    raise cannot_fetch(repository, address, errors[-1]) from errors[-1]


def _sha256(path: Path) -> str:
    status = path.stat()
    return _hash_file(path.resolve(), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=64)
def _hash_file(path: Path, size: int, modified: int) -> str:
    """`size` and `modified` make a changed file miss the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
