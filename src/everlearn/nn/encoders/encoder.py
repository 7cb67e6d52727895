"""A pre-trained convolutional network that turns pixels into maps at several scales."""

import copy
from typing import Self

import torch
from torch import Tensor

from everlearn.core.errors import EverlearnError
from everlearn.core.flops import count
from everlearn.nn import weights
from everlearn.nn.derived import Deriving, fast_form_allowed, is_recording
from everlearn.nn.encoders.fused import fuse
from everlearn.nn.encoders.keys import load_pretrained
from everlearn.nn.encoders.trunks import Measures, build_trunk, measure_trunk


class Encoder(Deriving):
    """The maps `layers` of the model `name`. Layers 1 to 4 have strides 4, 8, 16 and 32."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        local_file: str | None = None,
        layers: tuple[int, ...] = (1, 2, 3, 4),
        trainable: bool = False,
    ) -> None:
        super().__init__()
        trunk = build_trunk(name, layers)
        self.name, self.layers, self.trainable = name, layers, trainable
        self.channels = trunk.channels
        self.network = copy.deepcopy(trunk.network).requires_grad_(trainable)
        self.register_buffer("mean", 255 * torch.tensor(trunk.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(trunk.std).view(3, 1, 1))
        self.record = weights.WeightsRecord()
        if not weights.saved_state_follows():
            tensors, record = weights.fetch_weights(name, local_file)
            load_pretrained(self.network, tensors, name, record["source"])
            self.record.value = record
        self.train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self.trainable)

    def measure(self, height: int, width: int) -> Measures:
        return measure_trunk(self.name, self.layers, height, width)

    def forward(self, images: Tensor) -> list[Tensor]:
        """`images` are (N, 3, H, W), with values from 0 to 255."""
        if not self.record.value:
            raise EverlearnError(f"The encoder {self.name!r} has no weights: load its saved state.")
        recording = is_recording()
        flops = 0 if recording else len(images) * self.measure(*images.shape[2:]).flops
        with torch.set_grad_enabled(self.trainable and torch.is_grad_enabled()):
            maps = self._run((images.to(self.mean.dtype) - self.mean) / self.std)
        if not recording:
            count(flops, maps[-1])
        return maps

    def _run(self, x: Tensor) -> list[Tensor]:
        if fast_form_allowed():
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
