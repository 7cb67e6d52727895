"""Modules that cache a faster form of their fixed weights."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch
from torch import nn

from everlearn.core.engine import current_engine

T = TypeVar("T")


def is_recording() -> bool:
    """Whether an exporter or a compiler is following the call."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def has_hooks(module: nn.Module) -> bool:
    """Whether a hook, its own or a global one, waits for this module to be called."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or nn.modules.module._has_any_global_hook()
    )


def fast_form_allowed(*bypassed: nn.Module) -> bool:
    """A fast form does the work of the `bypassed` modules without calling them, or their hooks."""
    if current_engine() == "plain" or is_recording():
        return False
    return not any(has_hooks(part) for module in bypassed for part in module.modules())


class CachedWeights(nn.Module):
    """`_derived` is never saved or copied, and is dropped when weights are loaded or moved."""

    def __init__(self) -> None:
        super().__init__()
        self._derived: dict[Any, Any] = {}

    def derive(self, key: Any, make: Callable[[], T]) -> T:
        if key not in self._derived:
            # The result outlives the caller's modes, so it must not depend on them.
            kind = next(self.parameters()).device.type
            with torch.inference_mode(False), torch.no_grad(), torch.autocast(kind, enabled=False):
                self._derived[key] = make()
        return self._derived[key]

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._derived = {}
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._derived = {}
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_derived": {}}
