"""A backward pass that can itself be differentiated, which the fast ones cannot.

Autograd turns gradient mode on inside a backward pass exactly when `create_graph` is set.
"""

from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight


def conv_backward(
    dy: Tensor, x: Tensor, weight: Tensor, stride: int, needs: tuple[bool, ...]
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of a joined map and of the weight, as far as `needs` asks for them."""
    dy, x = (maps.permute(2, 3, 0, 1).contiguous() for maps in (dy, x))
    padding = weight.shape[-1] // 2
    dx = conv2d_input(x.shape, weight, dy, stride, padding) if needs[0] else None
    d_weight = conv2d_weight(x, weight.shape, dy, stride, padding) if needs[1] else None
    return None if dx is None else dx.permute(2, 3, 0, 1), d_weight
