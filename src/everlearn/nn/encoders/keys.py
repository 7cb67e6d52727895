"""Match a checkpoint's tensors to a network, however its publisher named them."""

import re

from torch import Tensor, nn

from everlearn.core.errors import InputError

# A ResNet of the `transformers` library, under timm's names.
_RENAMES = [
    (r"embedder\.embedder\.convolution", "conv1"),
    (r"embedder\.embedder\.normalization", "bn1"),
    (r"encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
]


def load_pretrained(network: nn.Module, tensors: dict[str, Tensor], name: str, source: str) -> None:
    """Fill all of `network` from `tensors`. Spare tensors, such as a classifier's, are ignored."""
    if type(network).__name__ == "FeatureGetterNet":  # timm's wrapper around a whole model
        network = network.get_submodule("model")
    wanted = {
        key: target
        for key, target in network.state_dict().items()
        if not key.endswith("num_batches_tracked")
    }
    given = {_flat(_rename(key)): tensor for key, tensor in tensors.items()}
    misfit = f"The weights in {source} do not fit the encoder {name!r}"
    fix = "Check that model.encoder and model.encoder_weights name the same model."

    # Training code wraps a network, and leaves a prefix such as "module." on every name.
    first = _flat(next(iter(wanted)))
    prefixes = [key.removesuffix(first) for key in given if key.endswith(first)]
    found = {prefix: sum(prefix + _flat(key) in given for key in wanted) for prefix in prefixes}
    if list(found.values()).count(len(wanted)) > 1:
        raise InputError(f"{source} holds several networks. Save the one to use by itself.")
    prefix = max(found, key=found.__getitem__, default="")

    for key, target in wanted.items():
        tensor = given.get(prefix + _flat(key))
        if tensor is None:
            raise InputError(f"{misfit}: {key} is missing. {fix}")
        if tensor.shape != target.shape:
            shapes = f"{tuple(tensor.shape)}, not {tuple(target.shape)}"
            raise InputError(f"{misfit}: {key} has shape {shapes}. {fix}")
        target.copy_(tensor)
        if not target.sum().isfinite():
            raise InputError(f"The weights in {source} are damaged: {key} is not finite.")

    # A deeper model of the same family has every tensor that a shallower one needs.
    for key, module in network.named_modules():
        if isinstance(module, nn.Sequential) and _has_next(module, key, prefix, given):
            raise InputError(f"{misfit}: they have more blocks in {key}. {fix}")


def _has_next(blocks: nn.Sequential, key: str, prefix: str, given: dict[str, Tensor]) -> bool:
    # Stages are cut off on purpose where fewer maps are used; the blocks of a stage never are.
    if not key or not len(blocks) or isinstance(blocks[-1], nn.Sequential):
        return False
    start = f"{prefix}{_flat(key)}_{len(blocks)}_"
    return any(name.startswith(start) for name in given)


def _rename(key: str) -> str:
    if "convolution" in key or "normalization" in key:
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)  # type: ignore[call-overload]
    return key


def _flat(key: str) -> str:
    """timm's feature wrappers turn "stages.0" into "stages_0"."""
    return key.replace(".", "_")
