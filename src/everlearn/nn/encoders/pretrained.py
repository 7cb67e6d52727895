"""The one loader of pre-trained networks. Encoders and embedders are built on it."""

import math
from typing import Any, Self

import torch
from torch import Tensor

from everlearn.core.errors import EverlearnError, InputError
from everlearn.encoders.factory import DINOV2, DINOV2_SIZE, require_whole_patches
from everlearn.encoders.weights import require_hash
from everlearn.nn import weights
from everlearn.nn.cached import CachedWeights
from everlearn.nn.encoders import custom, dinov2, registry
from everlearn.nn.encoders.keys import load_pretrained


class Pretrained(CachedWeights):
    """A `network` with its published weights, their `record`, and the pixel statistics it expects.

    Unless it is `trainable`, it takes no gradients and stays in evaluation mode. If it is not
    `pretrained`, the record stays empty. None leaves that open, for a user's network to show.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        network: Any,
        local_file: str | None,
        trainable: bool = False,
        revision: str | None = None,
        sha256: str | None = None,
        pretrained: bool | None = True,
    ) -> None:
        super().__init__()
        own = custom.REGISTERED.get(name)
        self.name, self.trainable = name, trainable
        self.fetches = local_file is not None or (own is None and pretrained is not False)
        self.network = network if trainable else network.requires_grad_(False)
        for key in ("mean", "std"):
            self.register_buffer(key, 255 * torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1))
        self.record = weights.WeightsRecord()
        if not weights.saved_state_follows():
            if self.fetches:
                tensors, record = weights.fetch_weights(name, local_file, revision, sha256)
                load_pretrained(network, _adapt(tensors, network), name, record["source"])
                self.record.value = record
            elif own and (own.brings_weights(network) if pretrained is None else pretrained):
                record = self.record.value = custom.record_of(name, network)
                require_hash(name, record["source"], record["sha256"], sha256)
        self.train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self.trainable)

    def standardise(self, images: Tensor) -> Tensor:
        """The network's input, from pixels between 0 and 255."""
        if self.fetches and not self.record.value:
            raise EverlearnError(f"The encoder {self.name!r} has no weights: load its saved state.")
        return (images.to(self.mean.dtype) - self.mean) / self.std


def create_network(name: str, size: int | None, draw: bool = False) -> tuple[Any, int]:
    """The network `name` without its classifier, and the size of its input: `size`, or its own.

    Unless `draw` is set, its weights may be left at zero, for published ones to replace.
    """
    if own := custom.REGISTERED.get(name):
        return own.create(), size or DINOV2_SIZE
    import timm

    architecture = registry.architecture(name)
    config = timm.get_pretrained_cfg(architecture)
    is_dinov2 = architecture.partition(".")[0] in dinov2.FAMILY
    size = size or (DINOV2_SIZE if is_dinov2 else config.input_size[-1])
    options = {"img_size": size} if config.fixed_input_size else {}
    blank = is_dinov2 and not draw  # drawing would take most of the time
    try:
        with torch.device("meta" if blank else "cpu"):
            network = timm.create_model(architecture, num_classes=0, **options)
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise InputError(f"The encoder {name!r} cannot read {size}×{size} pixels.") from error
    patch = network.patch_embed.patch_size[0] if _has_token_positions(network) else 1
    require_whole_patches(name, size, patch)
    if blank:
        for weight in network.to_empty(device="cpu").parameters():
            weight.detach().zero_()
    return network, size


def feature_vectors(output: Any, name: str) -> Tensor:
    """A network's output, or the mean of each of its maps."""
    if not isinstance(output, Tensor) or output.ndim not in (2, 4):
        found = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise InputError(
            f"The network {name!r} must return (images, features) or "
            f"(images, features, height, width), not {found}."
        )
    return output if output.ndim == 2 else output.mean((2, 3))


def _has_token_positions(network: Any) -> bool:
    """Whether it learned a position embedding for each patch, as ViT, DeiT and EVA do."""
    positions = getattr(network, "pos_embed", None)
    has_grid = hasattr(getattr(network, "patch_embed", None), "grid_size")
    return has_grid and isinstance(positions, Tensor) and positions.ndim == 3


def _adapt(tensors: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
    """Published weights under timm's names, with positions resized once for the input size."""
    if "embeddings.cls_token" in tensors:
        tensors = dinov2.to_timm(tensors)
    positions = tensors.get("pos_embed")
    if positions is None or positions.ndim != 3 or not _has_token_positions(network):
        return tensors
    grid = network.patch_embed.grid_size
    if network.pretrained_cfg.get("architecture") in DINOV2.values():
        return {**tensors, "pos_embed": dinov2.resize_positions(positions.float(), grid[0])}
    from timm.layers import resample_abs_pos_embed

    prefix = network.pos_embed.shape[1] - grid[0] * grid[1]
    if not math.sqrt(max(positions.shape[1] - prefix, 0)).is_integer():
        return tensors  # of another model, which loading will report
    resized = resample_abs_pos_embed(positions, list(grid), num_prefix_tokens=prefix)
    return {**tensors, "pos_embed": resized}
