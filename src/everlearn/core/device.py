"""The device that a setting names."""

import torch

from everlearn.core.errors import InputError


def choose_device(name: str) -> torch.device:
    available = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available += ["mps"] if torch.backends.mps.is_available() else []
    available += ["cpu"]
    wanted = {"auto": available[0], "cuda": "cuda:0"}.get(name, name)
    if wanted not in available:
        raise InputError(
            f"There is no device {name!r} here. Choose from: auto, {', '.join(available)}."
        )
    return torch.device(wanted)
