"""One run of a sweep, as a worker does it."""

import ctypes
import gc
import hashlib
import io
import shutil
from contextlib import nullcontext, redirect_stderr, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from everlearn.core.folders import cache_folder
from everlearn.core.locks import locked
from everlearn.experiments.events import Callback
from everlearn.experiments.runner import run_spec
from everlearn.experiments.spec import Spec
from everlearn.learner.base import Learner
from everlearn.methods.registry import register
from everlearn.nn.encoders.custom import Custom, adopt


@dataclass(frozen=True)
class Job:
    learner: type[Learner]
    """Sent whole, because a method defined in a script or a notebook has no module to import."""
    settings: dict[str, Any]
    folder: Path
    marker: Path
    """A file that the driver has just made. A worker that sees it shares the sweep's folder."""
    code: str | None
    backbones: dict[str, Custom]
    callback: Callback | None


@dataclass(frozen=True)
class Done:
    files: dict[str, bytes]
    """The run's folder, if the driver cannot see it."""
    warnings: list[str]


def do_run(job: Job) -> Done:
    register(job.learner.name)(job.learner)
    adopt(job.backbones)
    spec = replace(Spec.resolve(job.settings), code=job.code)
    shared = job.marker.exists()
    folder = job.folder if shared else _private_folder(job.folder, spec)
    _forget_peak_memory()
    said = io.StringIO()
    gathering = nullcontext() if job.callback else redirect_stderr(said)  # a callback may print
    # This waits for a killed driver's worker, which may still be saving here.
    with locked(folder / ".lock", keep=True), gathering:
        run_spec(spec, folder, quiet=True, callback=job.callback)
    return Done({} if shared else _take(folder), said.getvalue().splitlines())


def _private_folder(folder: Path, spec: Spec) -> Path:
    name = hashlib.sha256(bytes(folder)).hexdigest()[:16]
    return cache_folder() / "runs" / f"{name}-{spec.digest()}"


def _take(folder: Path) -> dict[str, bytes]:
    paths = [path for path in folder.rglob("[!.]*") if path.is_file()]
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    shutil.rmtree(folder, ignore_errors=True)
    return files


def _forget_peak_memory() -> None:
    """Otherwise a run would report the peak of an earlier one. Only Linux can do this."""
    gc.collect()
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
