"""Convolution and linear layers that count their FLOPs."""

from torch import Tensor, nn

from everlearn.core.flops import count
from everlearn.kernels.joined import library_conv


class Conv(nn.Conv2d):
    """A square, bias-free convolution. By default it is padded to keep the size at stride 1."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        padding: int | None = None,
    ) -> None:
        padding = kernel_size // 2 if padding is None else padding
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = library_conv(x, self.weight, self.stride[0], int(self.padding[0]))
        count(self.flops(y), y)
        return y

    def flops(self, output: Tensor) -> int:
        return 2 * output.numel() * (self.weight.numel() // self.out_channels)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        count(2 * y.numel() * self.in_features, y)
        return y
