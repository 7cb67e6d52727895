"""Users' own networks, by name. Stored settings hold the name, so opening them loads no code."""

import copy
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import nn

from everlearn.core.errors import InputError
from everlearn.core.seeding import seeded
from everlearn.nn.config import ModelConfig
from everlearn.nn.weights import Record

Build = TypeVar("Build", bound=Callable[..., Any])


@dataclass(frozen=True)
class Custom:
    build: Callable[[], nn.Module] | nn.Module
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    def create(self) -> Any:
        """A network of its own, with the pixel statistics that timm's networks carry."""
        # A function may return a module that it keeps, which training must not change.
        network: Any = self.build if isinstance(self.build, nn.Module) else self.build()
        if not isinstance(network, nn.Module):
            raise InputError(f"A backbone must be a torch.nn.Module, not {type(network).__name__}.")
        own: Any = copy.deepcopy(network).cpu()
        config = {"mean": (0.5,) * 3, "std": (0.25,) * 3, **getattr(own, "pretrained_cfg", {})}
        own.pretrained_cfg = config | {
            key: tuple(value) for key, value in (("mean", self.mean), ("std", self.std)) if value
        }
        return own

    def brings_weights(self, network: nn.Module) -> bool:
        """Whether most of `network`'s weights were not drawn: a second copy has the same."""
        with seeded(0, "second backbone"):
            pairs = zip(network.parameters(), self.create().parameters(), strict=False)
        same = sum(one.numel() for one, other in pairs if one.ndim > 1 and torch.equal(one, other))
        return 2 * same > sum(each.numel() for each in network.parameters() if each.ndim > 1)


REGISTERED: dict[str, Custom] = {}


def register_backbone(
    name: str, *, mean: Sequence[float] | None = None, std: Sequence[float] | None = None
) -> Callable[[Build], Build]:
    """A decorator that offers a module class, or a function that makes one, as `model.backbone`.

    It is called without arguments. The module gets images scaled from 0 to 1 and standardised with
    `mean` and `std`, and returns (N, features), or maps (N, features, H, W), which are averaged.
    """
    if not isinstance(name, str):
        raise InputError('Give the backbone a name: @everlearn.register_backbone("my-net").')
    if any(values is not None and len(values) != 3 for values in (mean, std)):
        raise InputError("mean and std take three values each: red, green and blue.")

    def add(build: Build) -> Build:
        REGISTERED[name] = Custom(build, mean and tuple(mean), std and tuple(std))
        return build

    return add


def name_of(build: Any) -> str:
    """Register a module, class or function that was given as the setting itself."""
    if known := next((name for name, each in REGISTERED.items() if each.build is build), None):
        return known
    name = getattr(build, "__name__", "")
    if not name.isidentifier():  # two instances of one class may be very different networks
        with seeded(0, "naming"):
            network = Custom(build).create()
        name = f"{type(network).__name__}-{_shape_digest(network)}"
    REGISTERED[name] = Custom(build)
    return name


def _shape_digest(network: nn.Module) -> str:
    """Of all that a checkpoint does not restore: the layers, and their plain attributes."""
    attributes = [
        {key: value for key, value in vars(part).items() if key[0] != "_" and key != "training"}
        for part in network.modules()
    ]
    text = json.dumps(attributes, skipkeys=True, default=lambda value: type(value).__name__)
    return hashlib.sha256(f"{network!r}{text}".encode()).hexdigest()[:6]


def needed_by(model: ModelConfig) -> dict[str, Custom]:
    """What another process must be given, with `adopt`, to build this model."""
    names = (model.backbone, model.encoder)
    return {name: each for name, each in REGISTERED.items() if name in names}


def adopt(networks: Mapping[str, Custom]) -> None:
    REGISTERED.update(networks)


def record_of(name: str, network: nn.Module) -> Record:
    digest = hashlib.sha256()
    for weight in network.parameters():
        digest.update(weight.detach().float().contiguous().numpy().data)
    return {"name": name, "source": "the backbone's own code", "sha256": digest.hexdigest()}
