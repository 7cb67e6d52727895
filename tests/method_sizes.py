"""The small sizes at which every method is tested."""

import tomllib
from pathlib import Path

from torch import nn

from everlearn import register_backbone
from everlearn.methods.registry import get_method

_SIZES = tomllib.loads((Path(__file__).parent / "methods/contract_sizes.toml").read_text())


@register_backbone("tiny-vit")
def tiny_vit():
    """timm draws weights so small that the class token hardly depends on the image."""
    from timm.models import VisionTransformer

    vit = VisionTransformer(16, 8, num_classes=0, embed_dim=32, depth=5, num_heads=2, mlp_ratio=1)
    for layer in vit.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
    nn.init.constant_(vit.norm.weight, 4)  # features about as long as a real transformer's
    return vit


def known_settings(name, settings):
    """Those that the method has. MIR's second kind of memory, unset by default, stays unset."""
    fields = get_method(name).Config.model_fields
    known = {key: value for key, value in settings.items() if key in fields}
    if "memory_per_task" in known and fields["memory_per_task"].default is None:
        del known["memory_per_task"]
    return known


def sizes(name):
    """Arguments of `check_method` and of `build_learner`."""
    own = _SIZES["for"].get(name, {})
    method = known_settings(name, _SIZES["method"]) | own.get("method", {})
    return {"model": {}, "image_size": 16} | own | {"method": method}
