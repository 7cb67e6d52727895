"""The machine under a run: how it computes, and what is recorded about it."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from everlearn.core.device import choose_device, exact_arithmetic
from everlearn.core.engine import use_engine
from everlearn.core.errors import InputError
from everlearn.experiments.spec import RunConfig
from everlearn.kernels.allocator import keep_freed_memory


def device_for(config: RunConfig) -> torch.device:
    device = choose_device(config.device)
    if config.precision == "bfloat16" and device.type != "cuda":
        raise InputError(f"run.precision=bfloat16 needs a CUDA device, and this is {device}.")
    return device


@contextmanager
def computing(config: RunConfig, device: torch.device) -> Iterator[None]:
    """Apply the run's engine and threads inside the block."""
    keep_freed_memory()
    with ExitStack() as stack:
        stack.enter_context(use_engine(config.engine))
        if config.threads is not None:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(config.threads)
        stack.enter_context(arithmetic(config, device))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        yield


@contextmanager
def arithmetic(config: RunConfig, device: torch.device) -> Iterator[None]:
    """CUDA's repeatable kernels, or else TF32 and whichever kernels prove fastest."""
    with ExitStack() as stack:
        if config.deterministic:
            stack.enter_context(exact_arithmetic(device))
        elif device.type == "cuda":
            cudnn: Any = torch.backends.cudnn
            for owner, name, value in (
                (cudnn.conv, "fp32_precision", "tf32"),
                (torch.backends.cuda.matmul, "fp32_precision", "tf32"),
                (cudnn, "benchmark", True),
                (cudnn, "deterministic", False),
            ):
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
        yield


@contextmanager
def training_precision(config: RunConfig, device: torch.device) -> Iterator[None]:
    with ExitStack() as stack:
        if config.precision == "bfloat16":
            # Cached casts would go stale between a batch's updates.
            stack.enter_context(torch.autocast("cuda", torch.bfloat16, cache_enabled=False))
        yield
    if device.type != "cpu":
        torch.accelerator.synchronize()  # so that the clock sees the work


def environment(device: torch.device) -> dict[str, Any]:
    packages = ("everlearn", "torch", "timm", "numpy", "pillow")
    return {
        **{package: version(package) for package in packages},
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _system_fact("cpuinfo", r"model name\s*: (.+)") or platform.processor(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
    }


def peak_memory_bytes() -> int | None:
    """The most memory that this process has held. None on Windows."""
    # Linux's getrusage would report the parent process's peak if that was higher.
    if kilobytes := _system_fact("self/status", r"VmHWM:\s*(\d+)"):
        return int(kilobytes) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def _system_fact(file: str, pattern: str) -> str | None:
    path = Path("/proc", file)
    found = re.search(pattern, path.read_text()) if path.exists() else None
    return found[1] if found else None
