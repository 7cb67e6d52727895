"""The network that `model.backbone` names: pixels in, one feature vector for each image out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor

from everlearn.core import flops
from everlearn.core.engine import use_engine
from everlearn.core.errors import InputError
from everlearn.core.seeding import RandomStream
from everlearn.nn.backbones.lora import add_lora
from everlearn.nn.cached import is_recording
from everlearn.nn.config import ModelConfig
from everlearn.nn.encoders import custom, registry
from everlearn.nn.encoders.embedder import resize
from everlearn.nn.encoders.pretrained import Pretrained, create_network, feature_vectors


class Backbone(Pretrained):
    """Takes (N, 3, H, W) pixels from 0 to 255. Seed PyTorch before building it."""

    def __init__(self, config: ModelConfig, image_size: int, seed: int = 0) -> None:
        name, file, pretrained = str(config.backbone), config.backbone_weights, config.pretrained
        self.mode = config.train
        size = config.input_size or (None if _has_fixed_size(name) else image_size)
        try:
            network, self.size = create_network(name, size, draw=pretrained is False)
            super().__init__(name, network, file, config.train == "all", pretrained=pretrained)
        except InputError as error:  # the loader speaks of encoders
            message = re.sub(r"(he |model\.)encoder", r"\1backbone", str(error))
            raise InputError(message) from error
        self.features, self.image_flops = self._measure()
        if config.train == "lora":
            add_lora(network, config.lora_rank)
        self.trainable = config.train != "head"
        self.dropout = RandomStream(seed, "backbone")
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Frozen layers keep their statistics, also under adapters."""
        return super().train(mode and self.mode == "all")

    def prepare(self, images: Tensor) -> Tensor:
        return self.standardise(resize(images, self.size))

    def forward(self, images: Tensor) -> Tensor:
        if not len(images):  # many networks cannot reshape an empty batch
            return self.mean.new_zeros(0, self.features)
        if is_recording():
            return feature_vectors(self.network(self.prepare(images)), self.name)
        # The layers of everlearn that a user's network may hold are in `image_flops` already.
        with flops.counting(), self._drawing(len(images)):
            features = feature_vectors(self.network(self.prepare(images)), self.name)
        flops.count(len(images) * self.image_flops, features, frozen=self.mode != "all")
        return features

    @contextmanager
    def _drawing(self, images: int) -> Iterator[None]:
        """Dropout draws from the global generator, which a resumed run must find as it was."""
        if not self.training:
            yield
            return
        device = self.mean.device
        gpus = [] if device.type == "cpu" else [device]
        # One image may leave a single value a channel, which has no batch statistics.
        norms = [part for part in self.modules() if images == 1 and _uses_batch_statistics(part)]
        with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
            seed = self.dropout.roll().initial_seed()
            (torch.manual_seed if gpus else torch.default_generator.manual_seed)(seed)
            try:
                for norm in norms:
                    norm.training = False
                yield
            finally:
                for norm in norms:
                    norm.training = True

    def _measure(self) -> tuple[int, int]:
        """The number of features, and one image's FLOPs."""
        self.eval()
        # With a gradient, PyTorch's own transformer layers keep off a path that hides its products.
        x = torch.zeros(1, 3, self.size, self.size, requires_grad=True)
        try:
            with torch.enable_grad(), use_engine("plain"), flops.measuring() as tally:
                features = feature_vectors(self.network(x + 0), self.name)
        except (RuntimeError, AssertionError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"The backbone {self.name!r} cannot read {self.size}×{self.size} pixels "
                f"({reason}). Set model.input_size."
            ) from error
        return features.shape[1], tally.flops


def _uses_batch_statistics(layer: Any) -> bool:
    return layer.training and getattr(layer, "running_var", None) is not None


def _has_fixed_size(name: str) -> bool:
    if name in custom.REGISTERED:
        return False
    import timm

    try:
        return bool(timm.get_pretrained_cfg(registry.architecture(name)).fixed_input_size)
    except InputError as error:
        raise InputError(
            f"{str(error).replace('encoder', 'backbone', 1)} For a backbone of your own, first "
            "run the code that registers it with everlearn.register_backbone."
        ) from None
