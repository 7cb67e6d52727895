"""MuFAN's input: a pre-trained encoder, and the pyramid that merges its maps."""

from torch import Tensor, nn

from everlearn.core.errors import InputError
from everlearn.nn.config import ModelConfig
from everlearn.nn.encoders.encoder import Encoder
from everlearn.nn.pyramid import Pyramid
from everlearn.nn.weights import Record


class MultiScale(nn.Module):
    """Turns (N, 3, H, W) pixels from 0 to 255 into one map. Seed PyTorch before building it."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        if config.encoder is None:
            raise InputError("A multi-scale input needs an encoder. Set model.encoder.")
        layers = config.encoder_layers
        self.trainable = bool(config.train_encoder)
        self.encoder = Encoder(config.encoder, config.encoder_weights, layers, self.trainable)
        if config.train_encoder == "statistics":
            self.encoder.requires_grad_(False)
        self.pyramid = Pyramid(
            self.encoder.channels,
            config.width,
            kind=config.pyramid,
            layers=layers,
            ccm=config.ccm,
            ccm_keeps_channels=config.ccm_keeps_channels,
            csm_kernel=config.csm_kernel,
        )

    @property
    def weights_record(self) -> Record:
        """The `name`, `source` and `sha256` of the pre-trained weights."""
        return dict(self.encoder.record.value)

    def out_shape(self, image_size: int | tuple[int, int]) -> tuple[int, int, int]:
        """The output's channels, height and width."""
        height, width = (image_size, image_size) if isinstance(image_size, int) else image_size
        deepest = self.encoder.measure(height, width).sizes[-1]
        size = _half(height, width) if self.pyramid.kind == "top-down" else deepest
        return self.pyramid.out_channels, *size

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] != 3:
            raise InputError(f"Images must have shape (N, 3, H, W), not {tuple(images.shape)}.")
        return self.pyramid(self.encoder(images), _half(*images.shape[2:]))


def _half(height: int, width: int) -> tuple[int, int]:
    return (height + 1) // 2, (width + 1) // 2
