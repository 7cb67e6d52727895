"""The architectures behind encoder names. A trunk returns its maps at strides 4, 8, 16 and 32."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from everlearn.core.errors import InputError
from everlearn.nn.encoders import dinov2
from everlearn.nn.weights import SSDLITE, timm_name

# Models outside timm's collection whose weights fit one of its architectures.
_TIMM_ARCHITECTURES = {"facebook/dino-resnet-50": "resnet50", "microsoft/resnet-50": "resnet50"}


@dataclass(frozen=True)
class Trunk:
    """An untrained network, shared within the process: copy it before changing it."""

    network: nn.Module
    channels: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Measures:
    """What a trunk makes of one image."""

    sizes: tuple[tuple[int, int], ...]
    flops: int


@lru_cache(maxsize=4)
def build_trunk(name: str, layers: tuple[int, ...]) -> Trunk:
    # The caller's random draws must not depend on whether this call was cached.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.device("cpu"):
        trunk = _ssdlite(layers) if name == SSDLITE else _from_timm(name, layers)
    trunk.network.eval().requires_grad_(False)
    return trunk


@lru_cache(maxsize=256)
def measure_trunk(name: str, layers: tuple[int, ...], height: int, width: int) -> Measures:
    network = build_trunk(name, layers).network
    products = []

    def note(layer: Any, _: Any, output: Tensor) -> None:
        products.append(output.numel() * layer.weight[0].numel())

    counted = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_hook(note) for layer in counted]
    try:
        maps = network(torch.zeros(1, 3, height, width, device="cpu"))
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"The encoder {name!r} cannot read images of {height}×{width} pixels. "
            "Use larger images or another encoder."
        ) from error
    finally:
        for hook in hooks:
            hook.remove()
    return Measures(tuple((each.shape[2], each.shape[3]) for each in maps), 2 * sum(products))


def _from_timm(name: str, layers: tuple[int, ...]) -> Trunk:
    import timm

    known = dinov2.ARCHITECTURES | _TIMM_ARCHITECTURES
    architecture = timm_name(known.get(name, name), [SSDLITE, *_TIMM_ARCHITECTURES])
    create = partial(timm.create_model, architecture, pretrained=False, features_only=True)
    refusal = InputError(
        f"{name!r} cannot be a multi-scale encoder: that takes a convolutional model with maps at "
        "strides 4, 8, 16 and 32, such as 'tf_efficientnet_lite0' or 'resnet18'."
    )
    try:
        with torch.device("meta"):  # allocates nothing, so a huge model is refused quickly
            outline = create()
    except (RuntimeError, AttributeError, AssertionError) as error:
        raise refusal from error
    deepest_at = {tap["reduction"]: index for index, tap in enumerate(outline.feature_info.info)}
    attends = any(hasattr(part, "qkv") or hasattr(part, "kv") for part in outline.modules())
    channels_first = getattr(outline, "output_fmt", "NCHW") == "NCHW"
    if attends or not channels_first or not deepest_at.keys() >= {4, 8, 16, 32}:
        raise refusal

    network = create(out_indices=tuple(deepest_at[2 ** (layer + 1)] for layer in layers))
    if type(network).__name__ in ("EfficientNetFeatures", "MobileNetV3Features"):
        # Unlike timm's other wrappers, these keep the stages past the last map.
        network.blocks = network.blocks[: network.feature_info.get_dicts()[-1]["stage"]]
    config = network.pretrained_cfg
    return Trunk(network, tuple(network.feature_info.channels()), config["mean"], config["std"])


class _SSDliteTrunk(nn.Module):
    """The start of SSDlite's MobileNetV3. Its last map is pooled from stride 16 to 32."""

    def __init__(self, blocks: nn.Sequential, taps: list[int]) -> None:
        super().__init__()
        self.taps = taps
        for index, block in enumerate(blocks[: taps[-1] + 1]):
            self.add_module(str(index), block)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for index, block in enumerate(self.children()):
            x = block(x)
            if index in self.taps:
                maps.append(nn.functional.max_pool2d(x, 2, ceil_mode=True) if index == 11 else x)
        return maps


def _ssdlite(layers: tuple[int, ...]) -> Trunk:
    from torchvision.models import mobilenet_v3_large

    norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
    blocks = mobilenet_v3_large(weights=None, norm_layer=norm).features
    taps = [(2, 4, 7, 11)[layer - 1] for layer in layers]
    channels = tuple(blocks[tap].out_channels for tap in taps)
    return Trunk(_SSDliteTrunk(blocks, taps), channels, (0.5,) * 3, (0.5,) * 3)
