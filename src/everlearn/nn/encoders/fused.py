"""A frozen network rewritten for speed: each convolution takes in the layers that follow it."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

from everlearn.nn.encoders.frozen_conv import FusedConv


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        # Layers without parts are called as they are, so they may branch on their input's shape.
        whole = isinstance(module, nn.Conv2d | nn.BatchNorm2d) or not any(module.children())
        return whole and not isinstance(module, nn.Sequential)


def fuse(network: nn.Module) -> Callable[[Tensor], list[Tensor]]:
    """An equal of `network`, which is in eval mode and stays as it is. Or else `network` itself."""
    if any(part._forward_hooks or part._forward_pre_hooks for part in network.modules()):
        return network
    try:
        graph = _Tracer().trace(network)
    except Exception:  # a forward pass that cannot be followed may fail in any way
        return network
    parts: dict[str, Any] = {
        node.target: operator.attrgetter(node.target)(network)
        for node in graph.nodes
        if node.op in ("call_module", "get_attr")
    }
    for node in list(graph.nodes):
        if type(_layer(node, parts)) is nn.Identity:
            _bypass(node)
    for node in list(graph.nodes):
        if _is_ordinary_conv(_layer(node, parts)):
            _fuse_from(node, parts)
    used = {node.target for node in graph.nodes if node.op in ("call_module", "get_attr")}
    # Flat names, so that the new module attaches nothing to the old one's parts.
    names = {target: f"part{index}" for index, target in enumerate(sorted(used))}
    for node in graph.nodes:
        if node.op in ("call_module", "get_attr"):
            node.target = names[node.target]
    return fx.GraphModule({names[target]: parts[target] for target in used}, graph)


def _fuse_from(node: fx.Node, parts: dict[str, Any]) -> None:
    """Merge conv → batch norm → sum → ReLU, as far as each step has no other reader."""
    from timm.layers import BatchNormAct2d

    fused = FusedConv(parts[str(node.target)])
    node.target = f"fused {node.name}"
    parts[node.target] = fused

    after = _only_reader(node)
    norm = _layer(after, parts)
    if after and type(norm) in (nn.BatchNorm2d, BatchNormAct2d) and norm.running_var is not None:
        fused.absorb(norm)
        activation = getattr(norm, "act", nn.Identity())
        if type(activation) is nn.Identity:
            _bypass(after)
        else:
            after.target = f"activation {after.name}"
            parts[after.target] = activation

    after = _only_reader(node)
    if after and after.target in (operator.add, operator.iadd) and len(after.all_input_nodes) == 2:
        (other,) = (each for each in after.all_input_nodes if each is not node)
        if other < node:  # the earlier branch of a sum leaves it to the later one
            node.args = (*node.args, other)
            after.replace_all_uses_with(node)
            node.graph.erase_node(after)

    after = _only_reader(node)
    if after and type(_layer(after, parts)) in (nn.ReLU, nn.ReLU6):
        fused.ceiling = getattr(_layer(after, parts), "max_val", torch.inf)
        _bypass(after)


def _is_ordinary_conv(layer: Any) -> bool:
    from timm.layers import Conv2dSame

    known = type(layer) in (nn.Conv2d, Conv2dSame)
    return known and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def _layer(node: fx.Node | None, parts: dict[str, Any]) -> Any:
    """The module that `node` calls on a single input, if that is what it does."""
    simple = node and node.op == "call_module" and len(node.args) == 1 and not node.kwargs
    return parts[str(node.target)] if node and simple else None


def _only_reader(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _bypass(node: fx.Node) -> None:
    node.replace_all_uses_with(node.all_input_nodes[0])
    node.graph.erase_node(node)
