"""DINOv2 weights, as `transformers` names them, for timm's vision transformer."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

# timm's names for them, with and without register tokens. All were trained at 224 pixels.
FAMILY = [
    f"vit_{size}_patch14_{kind}"
    for size in ("small", "base", "large", "giant")
    for kind in ("dinov2", "reg4_dinov2")
]
_TRAINING_GRID = 16

_RENAMES = (
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^layernorm", "norm"),
    (r"^encoder\.layer", "blocks"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.attention\.query", "attn.qkv"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
)


def to_timm(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys, and join q, k and v."""
    converted = {}
    for key, tensor in state.items():
        if re.search(r"mask_token|attention\.(key|value)\.", key):
            continue
        if ".query." in key:
            parts = (key.replace("query", part) for part in ("query", "key", "value"))
            tensor = torch.cat([state[part] for part in parts])
        for old, new in _RENAMES:
            key = re.sub(old, new, key)
        converted[key] = tensor
    return converted


def resize_positions(positions: Tensor, grid: int) -> Tensor:
    """Position embeddings for `grid` × `grid` patches.

    They are sampled as `transformers` samples them, without antialiasing. Below the grid used in
    training that aliases badly, so smaller grids are smooth reductions of the training grid.
    """
    class_token, patches = positions[:, :1], positions[:, 1:]
    side = round(patches.shape[1] ** 0.5)
    square = patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)
    square = F.interpolate(square, size=max(grid, _TRAINING_GRID), mode="bicubic")
    if grid < _TRAINING_GRID:
        square = F.interpolate(square, size=grid, mode="bicubic", antialias=True)
    return torch.cat([class_token, square.flatten(2).transpose(1, 2)], dim=1)
