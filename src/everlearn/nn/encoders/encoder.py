"""A pre-trained convolutional network that turns pixels into maps at several scales."""

import copy
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from everlearn.core import flops
from everlearn.core.errors import InputError
from everlearn.nn.cached import fast_form_allowed, is_recording
from everlearn.nn.encoders import registry
from everlearn.nn.encoders.fused import fuse
from everlearn.nn.encoders.pretrained import Pretrained

Trunk = tuple[nn.Module, tuple[int, ...]]


class Measures(NamedTuple):
    """What a trunk makes of one image."""

    sizes: tuple[tuple[int, int], ...]
    flops: int


class Encoder(Pretrained):
    """The maps `layers` of the model `name`. Layers 1 to 4 have strides 4, 8, 16 and 32."""

    def __init__(
        self,
        name: str,
        local_file: str | None = None,
        layers: tuple[int, ...] = (1, 2, 3, 4),
        trainable: bool = False,
    ) -> None:
        network, self.channels = build_trunk(name, layers)
        self.layers = layers
        super().__init__(name, copy.deepcopy(network).requires_grad_(), local_file, trainable)

    def measure(self, height: int, width: int) -> Measures:
        return measure_trunk(self.name, self.layers, height, width)

    def forward(self, images: Tensor) -> list[Tensor]:
        """`images` are (N, 3, H, W), with values from 0 to 255."""
        recording = is_recording()
        cost = 0 if recording else len(images) * self.measure(*images.shape[2:]).flops
        with torch.set_grad_enabled(self.trainable and torch.is_grad_enabled()):
            maps = self._run(self.standardise(images))
        if not recording:
            flops.count(cost, maps[-1])
        return maps

    def _run(self, x: Tensor) -> list[Tensor]:
        if fast_form_allowed(self.network):
            x = x.contiguous(memory_format=torch.channels_last)
            if not self.trainable and len(x):
                return self.derive("fused", lambda: fuse(self.network))(x)
        if not self.training or len(x) > 1:
            return self.network(x)
        # One image may leave a single value a channel, which has no batch statistics.
        try:
            return self.network.eval()(x)
        finally:
            self.network.train()


@lru_cache(maxsize=4)
def build_trunk(name: str, layers: tuple[int, ...]) -> Trunk:
    """An untrained network and its maps' channels. It is shared: copy it before changing it."""
    # The caller's random draws must not depend on whether this call was cached.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.device("cpu"):
        trunk = _ssdlite(layers) if name == registry.SSDLITE else _from_timm(name, layers)
    trunk[0].eval().requires_grad_(False)
    return trunk


@lru_cache(maxsize=256)
def measure_trunk(name: str, layers: tuple[int, ...], height: int, width: int) -> Measures:
    network = build_trunk(name, layers)[0]
    try:
        with flops.measuring() as tally:
            maps = network(torch.zeros(1, 3, height, width, device="cpu"))
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"The encoder {name!r} cannot read images of {height}×{width} pixels. "
            "Use larger images or another encoder."
        ) from error
    return Measures(tuple((each.shape[2], each.shape[3]) for each in maps), tally.flops)


def _from_timm(name: str, layers: tuple[int, ...]) -> Trunk:
    import timm

    create = partial(timm.create_model, registry.architecture(name), features_only=True)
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
    return network, tuple(network.feature_info.channels())


class _SSDliteTrunk(nn.Module):
    """The start of SSDlite's MobileNetV3. Its last map is pooled from stride 16 to 32."""

    def __init__(self, blocks: nn.Sequential, taps: list[int]) -> None:
        super().__init__()
        self.taps, self.pretrained_cfg = taps, {"mean": (0.5,) * 3, "std": (0.5,) * 3}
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
    return _SSDliteTrunk(blocks, taps), channels
