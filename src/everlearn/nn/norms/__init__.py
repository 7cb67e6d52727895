"""Normalisation layers by name, as ordinary modules on (image, channel, height, width) maps."""

from collections.abc import Callable

import torch
from torch import nn

from everlearn.core.errors import InputError, unknown_name
from everlearn.nn.config import NormName
from everlearn.nn.norms.base import EPS, Norm
from everlearn.nn.norms.batch import BatchNorm, BatchRenorm, ContinualNorm, RepresentativeNorm
from everlearn.nn.norms.image import SPN, GroupNorm, SplitNorm, SwitchableNorm

__all__ = ["SPN", "BatchNorm", "Norm", "make_norm", "swap_batch_norms"]

_NORMS: dict[str, Callable[[int], Norm]] = {
    "bn": BatchNorm,
    "brn": BatchRenorm,
    "rbn": RepresentativeNorm,
    "in": lambda channels: GroupNorm(channels, groups=channels),
    "gn": GroupNorm,
    "ln": lambda channels: GroupNorm(channels, groups=1),
    "sn": SwitchableNorm,
    "cn": ContinualNorm,
    "spn": SPN,
    "bn+in": SplitNorm,
    "bn+ln": lambda channels: SplitNorm(channels, layer=True),
}


def make_norm(name: NormName, channels: int) -> Norm:
    if name not in _NORMS:
        raise unknown_name("normalisation", name, _NORMS)
    return _NORMS[name](channels)


def swap_batch_norms(module: nn.Module, norm: NormName = "spn") -> nn.Module:
    """Replace every 2-D batch norm inside `module` with a `norm` layer, and return `module`.

    The new layers take over the old ones' scale, shift, running moments, device and mode.
    Build the optimiser afterwards.
    """
    layers = module.named_modules(remove_duplicate=False)
    found = {path: old for path, old in layers if isinstance(old, nn.BatchNorm2d | BatchNorm)}
    if not found:
        raise InputError("The network has no BatchNorm2d. Frozen and synced ones do not count.")
    replacements = {}  # all of them first, so that a refusal leaves the network as it was
    for path, old in found.items():
        try:
            replacements[old] = _replacement(old, norm)
        except InputError as error:
            raise InputError(f"Cannot swap the layer {path!r}. {error}") from None
    if "" in found:
        return replacements[found[""]]
    for path, old in found.items():
        module.set_submodule(path, replacements[old])
    return module


@torch.no_grad()
def _replacement(old: nn.BatchNorm2d | BatchNorm, norm: NormName) -> nn.Module:
    new = make_norm(norm, old.num_features if isinstance(old, nn.BatchNorm2d) else len(old.weight))
    state = {name: value for name, value in old.state_dict().items() if value.is_floating_point()}
    if "running_var" in state:
        state["running_std"] = (state["running_var"] + EPS).sqrt()
    if state:
        new.to(next(iter(state.values())))
    for name, value in new.state_dict().items():
        # Continual norm's running moments describe its group norm's output, not the input.
        if name in state and not (norm == "cn" and name.startswith("running")):
            value.copy_(state[name][: len(value)])
    new.requires_grad_(old.weight is None or old.weight.requires_grad)
    # timm's batch norms carry their dropout and activation inside them.
    inner = list(old.children())
    return (nn.Sequential(new, *inner) if inner else new).train(old.training)
