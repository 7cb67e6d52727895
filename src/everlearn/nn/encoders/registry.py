"""The names of pre-trained networks, and the architectures and repositories behind them."""

import re
from difflib import get_close_matches

from everlearn.core.errors import InputError, unknown_name
from everlearn.encoders.factory import DEFAULT_ENCODER as DEFAULT_ENCODER
from everlearn.encoders.factory import DINOV2

SSDLITE = "ssdlite"

# Models outside timm's collection whose weights fit one of its architectures.
_ARCHITECTURES = {
    **DINOV2,
    "facebook/dino-resnet-50": "resnet50",
    "microsoft/resnet-50": "resnet50",
}


def architecture(name: str) -> str:
    """`name` as timm knows it. An unknown one is refused."""
    import timm

    short = _ARCHITECTURES.get(name) or name.removeprefix("timm/")
    family = short.partition(".")[0]
    if not timm.is_model(family):
        # timm has over a thousand names: offer the nearest, or else the usual ones.
        nearest = get_close_matches(family, [*timm.list_models(), *_ARCHITECTURES, SSDLITE], n=1)
        usual = ["tf_efficientnet_lite0", "resnet18", SSDLITE, *_ARCHITECTURES, "any timm model"]
        raise unknown_name("encoder", name, nearest or usual)
    tagged = timm.list_pretrained(f"{family}.*") if short != family else [short]
    if short not in tagged:
        raise unknown_name("encoder", name, tagged or [family])
    return short


def patch_size(name: str) -> int:
    """The side of the patches that the network reads. 1 if it has none, or is not timm's."""
    import timm
    import torch

    try:
        with torch.device("meta"):
            outline = timm.create_model(architecture(name))
        return int(outline.patch_embed.patch_size[0])
    except (InputError, AttributeError, TypeError, RuntimeError):
        return 1


def repository(name: str) -> str:
    """Where the weights of `name` are on the Hugging Face hub."""
    if "/" in name and not re.fullmatch(r"timm/[^.]+", name):  # timm's have a tag in their name
        return name
    import timm

    config = timm.get_pretrained_cfg(architecture(name))
    if config is None or not config.hf_hub_id:
        raise InputError(
            f"timm publishes no weights for {name!r} on the Hugging Face hub. "
            "Give a safetensors file with model.encoder_weights=FILE."
        )
    return str(config.hf_hub_id)
