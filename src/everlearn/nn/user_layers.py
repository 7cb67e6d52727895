"""FLOPs of the layers that users add to a method. everlearn's own layers count theirs."""

from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from everlearn.core import flops
from everlearn.nn.network import Network

# Kept outside the modules, so that copying or saving one is as it would be without counting.
_costs: WeakKeyDictionary[nn.Module, dict[Any, int]] = WeakKeyDictionary()
_calls: WeakKeyDictionary[nn.Module, list[tuple[Any, ...]]] = WeakKeyDictionary()


def count_user_layers(owner: nn.Module) -> None:
    """Make the foreign modules in `owner` count their FLOPs. Call it again to take in new ones."""
    for part in owner.children():
        if _is_ours(part):
            if isinstance(part, Network):
                count_user_layers(part)
        elif type(part).forward is nn.Module.forward or any(map(_is_ours, part.modules())):
            count_user_layers(part)
        elif _before not in part._forward_pre_hooks.values() and part.state_dict():
            count_user_layers(part)  # a method may call a part by itself
            part.register_forward_pre_hook(_before, with_kwargs=True)
            part.register_forward_hook(_after, always_call=True)


def _is_ours(module: nn.Module) -> bool:
    return any(kind.__module__.startswith("everlearn.") for kind in type(module).__mro__)


def _before(module: nn.Module, args: Any, kwargs: Any) -> None:
    """The first call with inputs of each shape is measured, and later calls cost the same."""
    if not flops.is_counting():
        return
    shapes = tuple(each.shape for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor))
    stack, known = ExitStack(), shapes in _costs.setdefault(module, {})
    tally = stack.enter_context(flops.counting() if known else flops.measuring())
    _calls.setdefault(module, []).append((stack, shapes, tally))


def _after(module: nn.Module, _: Any, output: Any) -> None:
    if not _calls.get(module):
        return
    stack, shapes, tally = _calls[module].pop()
    stack.close()
    if output is not None:  # it is None if the call failed
        result = next((each for each in tree_leaves(output) if isinstance(each, Tensor)), None)
        frozen = not any(weight.requires_grad for weight in module.parameters())
        flops.count(_costs[module].setdefault(shapes, tally.flops), result, frozen)
