"""The device that a setting names, and the switches that make it compute repeatably."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.utils.deterministic

from everlearn.core.errors import InputError

# Earlier releases have had faults on MPS in kernels that the methods use.
_TRUSTS_MPS_FROM = "2.14"


def choose_device(name: str) -> torch.device:
    available = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available += ["mps"] if torch.backends.mps.is_available() else []
    available += ["cpu"]
    trusted = [each for each in available if each != "mps" or torch.__version__ >= _TRUSTS_MPS_FROM]
    wanted = {"auto": trusted[0], "cuda": "cuda:0"}.get(name, name)
    if wanted not in available:
        raise InputError(
            f"There is no device {name!r} here. Choose from: auto, {', '.join(available)}."
        )
    return torch.device(wanted)


class _CudaSwitches:
    """They hold for the whole process: the first thread in sets them, and the last resets them."""

    def __init__(self) -> None:
        self.lock, self.users, self.undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self._switch()
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.undo.close()

    def _switch(self) -> None:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS's repeatable mode
        cudnn: Any = torch.backends.cudnn
        # The older `allow_tf32` switches raise once a program has used `fp32_precision`.
        for owner, name, value in (
            (cudnn.conv, "fp32_precision", "ieee"),
            (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
            (cudnn, "benchmark", False),
            (cudnn, "deterministic", True),
            (torch.utils.deterministic, "fill_uninitialized_memory", False),
        ):
            self.undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        if not torch.are_deterministic_algorithms_enabled():
            self.undo.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=True)


_cuda_switches = _CudaSwitches()


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """On CUDA, true float32 instead of TF32, and kernels that give the same bits every time."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(_cuda_switches)
        yield
