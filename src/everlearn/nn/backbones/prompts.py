"""A frozen vision transformer's forward pass, with prompts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.errors import InputError
from everlearn.nn.backbones.backbone import Backbone
from everlearn.nn.cached import is_recording


def require_vit(backbone: Backbone, blocks: int, method: str) -> None:
    vit = backbone.network
    plain = type(vit).__name__ == "VisionTransformer" and type(vit.blocks[0]).__name__ == "Block"
    if not plain or vit.cls_token is None:
        raise InputError(
            f"{method} needs a plain vision transformer with a class token, such as "
            f"facebook/dinov2-small or vit_base_patch16_224, and {backbone.name!r} is not one."
        )
    if len(vit.blocks) < blocks:
        raise InputError(
            f"{method} is set to prompt {blocks} blocks, and {backbone.name!r} has "
            f"{len(vit.blocks)}."
        )


def prompted(
    backbone: Backbone,
    images: Tensor,
    prefixes: Sequence[Tensor] = (),
    tokens: Tensor | None = None,
) -> Tensor:
    """The output tokens, (N, tokens, width), of which the first is the class token.

    `prefixes` has extra keys and values for each of the first blocks, (N or 1, 2, length, width).
    `tokens`, (N, length, width), are extra inputs. They come straight after the class token.
    """
    vit = backbone.network
    x = vit.norm_pre(vit._pos_embed(vit.patch_embed(backbone.prepare(images))))
    if tokens is not None:
        x = torch.cat([x[:, :1], tokens.to(x.dtype), x[:, 1:]], dim=1)
    for index, block in enumerate(vit.blocks):
        if index < len(prefixes):
            x = x + block.ls1(_attend(block.attn, block.norm1(x), prefixes[index]))
            x = x + block.ls2(block.mlp(block.norm2(x)))
        else:
            x = block(x)
    if not is_recording():
        _count(vit, x, sum(prefix.shape[2] for prefix in prefixes))
    return vit.norm(x)


def _attend(attention: Any, x: Tensor, prefix: Tensor) -> Tensor:
    def heads(rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)

    queries, keys, values = map(heads, attention.qkv(x).chunk(3, dim=-1))
    prefix = prefix.to(keys.dtype).expand(x.shape[0], -1, -1, -1)
    keys = torch.cat([heads(prefix[:, 0]), attention.k_norm(keys)], dim=2)
    values = torch.cat([heads(prefix[:, 1]), values], dim=2)
    mixed = F.scaled_dot_product_attention(attention.q_norm(queries), keys, values)
    norm = getattr(attention, "norm", nn.Identity())  # only in newer versions of timm
    return attention.proj(norm(mixed.transpose(1, 2).flatten(2)))


def _count(vit: Any, x: Tensor, prefix_rows: int) -> None:
    images, tokens, width = x.shape
    linear = sum(weight.numel() for weight in vit.blocks.parameters() if weight.ndim == 2)
    flops.count(2 * images * vit.patch_embed.num_patches * vit.patch_embed.proj.weight.numel())
    flops.count(2 * images * tokens * linear, x, frozen=True)
    flops.count(4 * images * tokens * (len(vit.blocks) * tokens + prefix_rows) * width, x)
