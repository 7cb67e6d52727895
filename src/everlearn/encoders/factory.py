"""From an encoder's name to its encoding, and from an encoding to the encoder.

DINOv2 on a CPU needs no torch. Everything else goes through `torch_adapter`.
"""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from types import ModuleType

from everlearn.core.errors import InputError
from everlearn.core.extras import has_extra, require_extra
from everlearn.core.versions import require_version
from everlearn.encoders import dinov2
from everlearn.encoders.dinov2 import PATCH, Dinov2
from everlearn.encoders.encoding import INT8_RECIPE, VIEWS, Encoder, Encoding
from everlearn.encoders.onnx_encoder import OnnxEncoder
from everlearn.encoders.patches import PatchEncoder
from everlearn.encoders.views import view_widths
from everlearn.encoders.weights import WeightsFile, find_weights, revision_of

DEFAULT_ENCODER = "facebook/dinov2-small"

# Each name is a repository on the hub. With it stands timm's name for the same architecture.
DINOV2 = {
    DEFAULT_ENCODER: "vit_small_patch14_dinov2",
    "facebook/dinov2-base": "vit_base_patch14_dinov2",
    "facebook/dinov2-large": "vit_large_patch14_dinov2",
}
DINOV2_SIZE, FAST_SIZE = 224, 128


def describe(
    name: str,
    weights_file: str | None = None,
    size: int | None = None,
    depths: Sequence[int] | None = None,
    views: Sequence[str] = VIEWS,
    fast: bool = False,
) -> Encoding:
    """The encoding of a new model, with the defaults filled in. This may download the weights."""
    found = find_weights(name, name, weights_file) if name in DINOV2 else None
    if found is None or (network := _dinov2(found)) is None:
        adapter = _torch_adapter(name, found)
        return adapter.describe(name, weights_file, size, depths, views, fast)
    size = size or (whole_patches(FAST_SIZE, PATCH) if fast else DINOV2_SIZE)
    require_whole_patches(name, size, PATCH)
    depths = sorted(set([round(0.75 * network.blocks)] if depths is None else depths))
    if any(depth > network.blocks for depth in depths):
        raise InputError(f"The encoder {name!r} has {network.blocks} depths. Lower method.depths.")
    widths = view_widths(network.channels, 1 + len(depths))
    widths = {view: width for view, width in widths.items() if view in views}
    return Encoding(
        name=name,
        size=size,
        depths=tuple(depths),
        views=widths,
        summary_width=network.channels if "summary" in widths else next(iter(widths.values())),
        sha256=found.sha256,
        revision=revision_of(found.source),
        int8_recipe=INT8_RECIPE if fast else None,
    )


def load_encoder(
    encoding: Encoding, weights_file: str | None = None, device: str = "auto"
) -> Encoder:
    """The encoder with exactly the weights of `encoding`. An int8 one always runs on the CPU."""
    name, found = encoding.name, None
    if encoding.fast:
        require_version("The model's int8 encoder", encoding.int8_recipe, INT8_RECIPE)
        device = "cpu"
    if name in DINOV2 and _is_cpu(device):
        found = find_weights(name, name, weights_file, encoding.revision, encoding.sha256)
        if (network := _dinov2(found)) is not None:
            return OnnxEncoder(encoding, network)
    return _torch_adapter(name, found).load_encoder(encoding, weights_file, device)


def load_patch_encoder(encoding: Encoding, weights_file: str | None, size: int) -> PatchEncoder:
    """The same network, for inspection. It runs on the CPU."""
    name, network = encoding.name, None
    if name in DINOV2:
        network = _dinov2(
            find_weights(name, name, weights_file, encoding.revision, encoding.sha256)
        )
    if network is None:
        raise InputError(
            f"Inspection needs one of the encoders {', '.join(DINOV2)}, with its weights in the "
            "form of the publisher's model.safetensors."
        )
    return PatchEncoder(network, encoding.sha256, size)


def check_device(device: str) -> None:
    if device not in ("auto", "cpu"):
        _is_cpu(device)


def whole_patches(size: int, patch: int) -> int:
    return max(patch, round(size / patch) * patch)


def require_whole_patches(name: str, size: int, patch: int) -> None:
    if size % patch:
        raise InputError(
            f"The encoder {name!r} reads patches of {patch} pixels, so its input cannot be "
            f"{size} wide. Use {whole_patches(size, patch)}."
        )


def _is_cpu(device: str) -> bool:
    """Importing torch takes seconds, so "auto" asks it only where NVIDIA's driver is installed."""
    if device == "cpu":
        return True
    if device == "auto" and not (shutil.which("nvidia-smi") and has_extra("research")):
        return True
    require_extra("research", f"The device {device!r}")
    from everlearn.encoders import torch_adapter

    return torch_adapter.choose_device(device).type == "cpu"


def _dinov2(found: WeightsFile) -> Dinov2 | None:
    """None for a PyTorch archive, or for tensors that are named otherwise than the publisher's."""
    if found.path.suffix == ".bin":
        return None
    tensors = dinov2.Tensors(found.path)
    if not dinov2.is_as_published(tensors.shapes):
        return None
    return dinov2.Dinov2(tensors, *dinov2.measure(tensors.shapes, found.source))


def _torch_adapter(name: str, unpublished: WeightsFile | None) -> ModuleType:
    what = f"The encoder {name!r}, which is not one of {', '.join(DINOV2)},"
    if unpublished:
        what = f"{unpublished.source}, which is not in the form of {name}'s model.safetensors,"
    require_extra("research", what)
    from everlearn.encoders import torch_adapter

    return torch_adapter
