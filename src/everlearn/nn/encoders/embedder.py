"""A frozen pre-trained network that turns each image into one vector."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from everlearn.core import flops
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.seeding import seeded
from everlearn.nn import weights
from everlearn.nn.derived import Deriving, is_recording
from everlearn.nn.encoders import dinov2
from everlearn.nn.encoders.keys import load_pretrained

DEFAULT_ENCODER = "facebook/dinov2-small"


class Embedder(Deriving):
    """An embedding is the network's own summary, then the mean of its map at each of `depths`.

    The summary is what the network's classifier would read: a class token, or a pooled last map.
    Every part has length 1. Depths count blocks or stages from 1.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str = DEFAULT_ENCODER,
        local_file: str | None = None,
        size: int | None = None,
        depths: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        with seeded(0, "embedder"):
            network, self.size = _build(name, size)
        self.network: Any = network.requires_grad_(False)
        self.depths = _choose_depths(network, name, depths)
        for key in ("mean", "std"):
            self.register_buffer(key, 255 * torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1))
        self.record = weights.WeightsRecord()
        if not weights.saved_state_follows():
            tensors, record = weights.fetch_weights(name, local_file)
            load_pretrained(network, _adapt(tensors, network), name, record["source"])
            self.record.value = record
        self.eval()
        self.widths, self.flops = self._measure()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        """`images` are (N, 3, H, W), from 0 to 255. They are resized if they have another size."""
        if not self.record.value:
            raise EverlearnError(f"The encoder {self.name!r} has no weights: load its saved state.")
        pixels = images.float()
        if pixels.shape[2:] != (self.size, self.size):
            pixels = F.interpolate(pixels, self.size, mode="bicubic", antialias=True).clamp(0, 255)
        if not is_recording():
            flops.count(len(images) * self.flops)
        parts = self._parts((pixels - self.mean) / self.std)
        return torch.cat([F.normalize(part.float(), dim=1) for part in parts], dim=1)

    def _parts(self, x: Tensor) -> list[Tensor]:
        if not self.depths:
            return [self.network(x)]
        indices = [depth - 1 for depth in self.depths]
        last, maps = self.network.forward_intermediates(x, indices=indices, norm=True)
        summary = self.network.forward_head(last, pre_logits=True)
        return [summary, *(each.mean((2, 3)) for each in maps)]

    def _measure(self) -> tuple[tuple[int, ...], int]:
        """The width of each part, and the FLOPs of one image."""
        products = []

        def note(layer: Any, _: Any, output: Tensor) -> None:
            if hasattr(layer, "weight"):
                products.append(output.numel() * layer.weight[0].numel())
            else:  # attention's two products between tokens
                products.append(2 * output.numel() * output.shape[1])

        hooks = [
            layer.register_forward_hook(note)
            for layer in self.network.modules()
            if isinstance(layer, nn.Conv2d | nn.Linear) or type(layer).__name__ == "Attention"
        ]
        try:
            parts = self._parts(torch.zeros(1, 3, self.size, self.size))
        except (RuntimeError, AssertionError, IndexError, ValueError) as error:
            raise InputError(
                f"The encoder {self.name!r} cannot read {self.size}×{self.size} pixels at depths "
                f"{list(self.depths)}. Unset method.input_size, or set method.depths=[]."
            ) from error
        finally:
            for hook in hooks:
                hook.remove()
        return tuple(part.shape[1] for part in parts), 2 * sum(products)


def _build(name: str, size: int | None) -> tuple[Any, int]:
    import timm

    architecture = dinov2.ARCHITECTURES.get(name) or weights.timm_name(name, [DEFAULT_ENCODER])
    config = timm.get_pretrained_cfg(architecture)
    options: dict[str, Any] = {}
    if "dinov2" in architecture:
        size = size or dinov2.TRAINING_SIZE
        options["weight_init"] = "skip"
    size = size or config.input_size[-1]
    if config.fixed_input_size:
        options["img_size"] = size
    try:
        network = timm.create_model(architecture, num_classes=0, **options)
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise InputError(f"The encoder {name!r} cannot read {size}×{size} pixels.") from error
    patch = network.patch_embed.patch_size[0] if _is_plain_vit(network) else 1
    if size % patch:
        nearest = max(patch, round(size / patch) * patch)
        raise InputError(
            f"The encoder {name!r} reads patches of {patch} pixels, so its input cannot be "
            f"{size} wide. Use {nearest}."
        )
    return network, size


def _is_plain_vit(network: nn.Module) -> bool:
    return type(network).__name__ == "VisionTransformer"


def _choose_depths(network: Any, name: str, depths: Sequence[int] | None) -> tuple[int, ...]:
    taps = getattr(network, "feature_info", []) if hasattr(network, "forward_intermediates") else []
    count = len(taps)
    if depths is None:
        if count > 1 and taps[0]["reduction"] == taps[count - 1]["reduction"]:  # a transformer
            return (round(0.75 * count),)
        return tuple(range(1, count))[-3:]
    if any(depth > count for depth in depths):
        raise InputError(f"The encoder {name!r} has {count} depths. Lower method.depths.")
    return tuple(sorted(set(depths)))


def _adapt(tensors: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
    """Published weights under timm's names, with positions resized once for the input size."""
    if "embeddings.cls_token" in tensors:
        tensors = dinov2.to_timm(tensors)
    positions = tensors.get("pos_embed")
    if positions is None or not _is_plain_vit(network) or network.pos_embed is None:
        return tensors
    grid = network.patch_embed.grid_size
    if network.pretrained_cfg["architecture"] in dinov2.ARCHITECTURES.values():
        return {**tensors, "pos_embed": dinov2.resize_positions(positions.float(), grid[0])}
    from timm.layers import resample_abs_pos_embed

    prefix = 0 if network.no_embed_class else network.num_prefix_tokens
    resized = resample_abs_pos_embed(positions, list(grid), num_prefix_tokens=prefix)
    return {**tensors, "pos_embed": resized}
