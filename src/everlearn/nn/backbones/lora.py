"""Low-rank adaptation (Hu et al., 2022): a frozen weight W acts as W + BA, and B starts at 0."""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from everlearn.core.errors import InputError

_ATTENTION_INPUTS = {"qkv", "q", "kv", "q_proj", "v_proj", "query", "value", "in_proj_weight"}


class LowRank(nn.Module):
    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.down = nn.Parameter(torch.empty(rank, inputs).uniform_(-1, 1) * inputs**-0.5)
        self.up = nn.Parameter(torch.zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view_as(weight)


def add_lora(network: nn.Module, rank: int) -> None:
    """Adapt the inputs of attention. In a network without any, adapt every layer.

    The weight itself is replaced, because many layers read a part's weight and never call the part.
    """
    found = [
        (layer, key, {path.rpartition(".")[2], key})
        for path, layer in network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.MultiheadAttention)
        for key, weight in layer.named_parameters(recurse=False)
        if "weight" in key and weight.ndim > 1
    ]
    if not found:
        raise InputError("model.train=lora needs a backbone with linear or convolutional layers.")
    for layer, key, _ in [each for each in found if each[2] & _ATTENTION_INPUTS] or found:
        parametrize.register_parametrization(layer, key, LowRank(getattr(layer, key), rank))
