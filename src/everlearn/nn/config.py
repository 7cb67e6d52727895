"""The settings under `model`, and how networks are executed."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from everlearn.core.errors import InputError
from everlearn.core.settings import Settings

NormName = Literal["bn", "brn", "rbn", "in", "gn", "ln", "sn", "cn", "spn", "bn+in", "bn+ln"]
Stem = Literal["3x3-pool", "3x3", "7x7-pool"]
PYRAMID_SETTINGS = ("pyramid", "encoder_layers", "ccm", "ccm_keeps_channels", "csm_kernel")

NEEDS = {
    "encoder": ("encoder_weights", *PYRAMID_SETTINGS, "train_encoder"),
    "backbone": ("backbone_weights", "pretrained", "train", "lora_rank", "input_size"),
}


class ModelConfig(Settings):
    width: int = Field(64, ge=2, le=1024)
    """Base channels of the trained network."""
    norm: NormName = "bn"
    """The normalisation layer of the trained network."""
    stem: Stem = "3x3-pool"
    """The first layer when the input is pixels. Behind an encoder it is always 3×3, unpooled."""
    encoder: str | None = None
    """A pre-trained encoder, by name. Without one the network reads pixels."""
    encoder_weights: str | None = None
    """A local safetensors file with the encoder's weights, instead of a download."""
    pyramid: Literal["top-down", "bottom-up", "standard"] = "top-down"
    """How the encoder's maps are merged. The last two feed a linear head, not a ResNet."""
    encoder_layers: tuple[int, ...] = (1, 2, 3, 4)
    """Which of the encoder's four maps are used; 1 is the shallowest."""
    ccm: bool = True
    """Mix each map's channels with a fixed random 1×1 convolution before merging."""
    ccm_keeps_channels: bool = False
    """That convolution keeps each map's channel count, as MuFAN's paper describes it."""
    csm_kernel: int = Field(1, ge=1, le=7)
    """Size of the convolutions between scales: 1 in MuFAN's code, and 3 in its paper."""
    train_encoder: bool | Literal["statistics"] = False
    """Train the encoder, or only let its batch statistics adapt, instead of freezing it."""
    backbone: str | None = None
    """A network in place of the ResNet: any of timm's, facebook/dinov2-*, or a registered one."""
    backbone_weights: str | None = None
    """A local safetensors file with the backbone's weights, instead of a download."""
    pretrained: bool | None = None
    """False starts a timm backbone from random weights. For your own, it sets the reports' mark."""
    train: Literal["all", "head", "lora"] = "all"
    """What learns: the backbone and the head, the head alone, or the head and low-rank adapters."""
    lora_rank: int = Field(8, ge=1, le=1024)
    """The rank of the adapters."""
    input_size: int | None = Field(None, ge=1, le=4096)
    """The backbone's input in pixels. By default a transformer's own size, or else the data's."""

    @field_validator("backbone", mode="before")
    @classmethod
    def _name_a_module(cls, backbone: Any) -> Any:
        if not callable(backbone):
            return backbone
        from everlearn.nn.encoders.custom import name_of

        return name_of(backbone)

    @field_validator("norm", mode="before")
    @classmethod
    def _any_case(cls, name: Any) -> Any:
        return name.lower().replace(" ", "") if isinstance(name, str) else name

    @field_validator("encoder", "encoder_weights", "backbone", "backbone_weights")
    @classmethod
    def _not_blank(cls, text: str | None) -> str | None:
        if text is not None and not text.strip():
            raise ValueError("it is empty; write 'none' to unset it")
        return text

    @field_validator("encoder_layers", mode="before")
    @classmethod
    def _list_layers(cls, layers: Any) -> Any:
        if isinstance(layers, str):
            return layers.split(",")
        return [layers] if isinstance(layers, int) else layers

    @field_validator("encoder_layers")
    @classmethod
    def _check_layers(cls, layers: tuple[int, ...]) -> tuple[int, ...]:
        if not layers or len(set(layers) & {1, 2, 3, 4}) < len(layers):
            raise ValueError("choose one or more of 1, 2, 3 and 4, each at most once")
        return tuple(sorted(layers))

    @field_validator("csm_kernel")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("it must be odd")
        return size

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for needed, keys in NEEDS.items():
            for key in keys if getattr(self, needed) is None else ():
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"model.{key} has no effect without model.{needed}. Set both.")
        if self.backbone_weights and self.pretrained is False:
            raise ValueError("model.backbone_weights contradicts model.pretrained=false.")
        return self


def refuse_model_settings(name: str, model: ModelConfig, keys: Iterable[str], why: str) -> None:
    """Raise if any of these settings, which the method would ignore, differs from its default."""
    for key in keys:
        if (value := getattr(model, key)) != ModelConfig.model_fields[key].default:
            raise InputError(f"{name} cannot use model.{key}={value!r}: {why}. Leave it unset.")
