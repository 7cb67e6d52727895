"""Share this machine's cores and GPUs between workers."""

import os
from collections.abc import Sequence

from everlearn.executors.base import thread_limits


def usable_cores() -> int:
    """Physical cores, within the limits that a container or a scheduler has set."""
    import joblib

    return joblib.cpu_count(only_physical_cores=True)


def visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def share(
    jobs: int, cores: int, gpus: Sequence[str], workers: int | None, threads: int | None
) -> list[dict[str, str]]:
    """Each worker's environment. By default there is a worker for each GPU, or else each core."""
    room = max(1, cores // (threads or 1))
    workers = min(workers or min(len(gpus) or room, room), max(jobs, 1))
    if threads is None:
        asked = os.environ.get("OMP_NUM_THREADS", "")
        threads = max(1, min(cores // workers, int(asked) if asked.isdecimal() else cores))
    return [
        thread_limits(threads) | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
        for index in range(workers)
    ]
