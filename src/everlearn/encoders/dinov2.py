"""DINOv2 (Oquab et al., 2023) as an ONNX graph, from weights that `transformers` names."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open

from everlearn.core.errors import InputError
from everlearn.encoders import int8
from everlearn.encoders.weights import not_safetensors

if TYPE_CHECKING:
    from everlearn.encoders.graph import Value

PATCH = 14
MEAN = 255 * np.array([0.485, 0.456, 0.406])[:, None, None]
STD = 255 * np.array([0.229, 0.224, 0.225])[:, None, None]

_TRAINING_GRID = 16
_HEAD_WIDTH = 64
_CLASS_TOKEN, _POSITIONS = "embeddings.cls_token", "embeddings.position_embeddings"
_PATCH_EMBEDDING = "embeddings.patch_embeddings.projection"


class Tensors(Mapping[str, np.ndarray]):
    """A safetensors file, read one tensor at a time so that it is never all in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with safe_open(path, "numpy") as file:
                names = file.keys()
                self.shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}
        except SafetensorError:
            raise not_safetensors(path) from None

    def __getitem__(self, name: str) -> np.ndarray:
        import onnx  # noqa: F401  It teaches NumPy bfloat16.

        with safe_open(self.path, "numpy") as file:
            tensor = file.get_tensor(name).astype(np.float32, copy=False)
        if not np.isfinite(tensor.sum()):
            raise InputError(f"The weights in {self.path} are damaged: {name} is not finite.")
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


def is_as_published(shapes: Mapping[str, tuple[int, ...]]) -> bool:
    return _CLASS_TOKEN in shapes


def measure(shapes: Mapping[str, tuple[int, ...]], source: str) -> tuple[int, int, int]:
    """The channels, blocks and learned positions a side. The weights must be a whole DINOv2."""
    width = shapes[_CLASS_TOKEN][-1]
    blocks = len({name.split(".")[2] for name in shapes if name.startswith("encoder.layer.")})
    layers = {_PATCH_EMBEDDING: (width, 3, PATCH, PATCH), "layernorm": (width,)}
    wanted: dict[str, tuple[int, ...]] = {}
    for block in (f"encoder.layer.{number}" for number in range(max(blocks, 1))):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{part}"] = (width, width)
        layers[f"{block}.mlp.fc1"], layers[f"{block}.mlp.fc2"] = (
            (4 * width, width),
            (width, 4 * width),
        )
        for half in (1, 2):
            layers[f"{block}.norm{half}"] = wanted[f"{block}.layer_scale{half}.lambda1"] = (width,)
    for layer, shape in layers.items():
        wanted |= {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}
    side = round(np.sqrt(np.prod(shapes.get(_POSITIONS, ())) // width))
    wanted |= {_CLASS_TOKEN: (1, 1, width), _POSITIONS: (1, 1 + side**2, width)}
    for name, shape in wanted.items():
        if shapes.get(name) != shape:
            fault = f"has shape {shapes[name]}, not {shape}" if name in shapes else "is missing"
            raise InputError(
                f"The weights in {source} do not fit DINOv2: {name} {fault}. "
                "Check that model.encoder and model.encoder_weights name the same model."
            )
    return width, blocks, side


class Dinov2:
    """Adds the network's layers to a graph. Tokens are (batch, 1 + patches, channels)."""

    def __init__(
        self, tensors: Mapping[str, np.ndarray], channels: int, blocks: int, grid: int
    ) -> None:
        self.tensors, self.channels, self.blocks, self.grid = tensors, channels, blocks, grid

    def resampling(self, count: int) -> np.ndarray:
        """The matrix that takes one side of the learned positions to `count` patches."""
        return _resampling(self.grid, count)

    def positions(self, rows: Any, columns: Any) -> Any:
        """(rows × columns, channels), from each side's `resampling` as an array or a `Value`."""
        lines = rows @ self._positions[1:].reshape(self.grid, -1)
        return (columns @ lines.reshape(-1, self.grid, self.channels)).reshape(-1, self.channels)

    def run(
        self,
        pixels: Value,
        positions: Value | np.ndarray,
        depths: Collection[int],
        *,
        class_token: bool,
        in_int8: bool,
    ) -> tuple[Value | None, dict[int, Value]]:
        """The class token, if it is asked for, and the patch tokens after the blocks `depths`.

        All have been through the final layer norm.
        """
        tokens, maps = self._tokens(pixels, positions), {}
        last = self.blocks if class_token else max(depths, default=0)
        for depth in range(1, last + 1):
            block = f"encoder.layer.{depth - 1}"
            tokens = tokens + self._attention(self._norm(tokens, f"{block}.norm1"), block, in_int8)
            if depth == last and depth not in depths:
                tokens = tokens.slice(0, 1, axis=1)  # only the class token is still needed
            tokens = tokens + self._mlp(self._norm(tokens, f"{block}.norm2"), block, in_int8)
            if depth in depths:
                maps[depth] = self._norm(tokens.slice(1, None, axis=1), "layernorm")
        if not class_token:
            return None, maps
        return self._norm(tokens.slice(0, 1, axis=1), "layernorm").reshape(0, -1), maps

    @cached_property
    def _positions(self) -> np.ndarray:
        return self.tensors[_POSITIONS][0]

    def _tokens(self, pixels: Value, positions: Value | np.ndarray) -> Value:
        graph, (weight, bias) = pixels.graph, self._layer(_PATCH_EMBEDDING)
        # The pixel statistics are folded into the weights.
        bias = (bias - (weight * MEAN / STD).sum((1, 2, 3))).astype(np.float32)
        weight = (weight / STD).astype(np.float32)
        square = [PATCH, PATCH]
        grid = graph.node("Conv", pixels, weight, bias, kernel_shape=square, strides=square)
        patches = grid.reshape(0, self.channels, -1).transpose(0, 2, 1) + positions
        # Times 0, which gives each image a class token without asking how many images there are.
        first = patches.slice(0, 1, axis=1) * 0 + (self.tensors[_CLASS_TOKEN] + self._positions[0])
        return graph.concat([first, patches], axis=1)

    def _attention(self, x: Value, block: str, in_int8: bool) -> Value:
        heads = max(1, self.channels // _HEAD_WIDTH)
        width = self.channels // heads

        def projected(name: str, scale: float = 1) -> Value:
            layer = f"{block}.attention.attention.{name}"
            return self._linear(x, layer, in_int8, scale).reshape(0, -1, heads, width)

        queries = projected("query", width**-0.5).transpose(0, 2, 1, 3)
        keys = projected("key").transpose(0, 2, 3, 1)
        values = projected("value").transpose(0, 2, 1, 3)
        mixed = x.graph.node("Softmax", queries @ keys, axis=3) @ values
        mixed = mixed.transpose(0, 2, 1, 3).reshape(0, -1, self.channels)
        scale = self.tensors[f"{block}.layer_scale1.lambda1"]
        return self._linear(mixed, f"{block}.attention.output.dense", in_int8, scale)

    def _mlp(self, x: Value, block: str, in_int8: bool) -> Value:
        x = self._linear(x, f"{block}.mlp.fc1", in_int8)
        gelu = x * (x.graph.node("Erf", x / 2**0.5) + 1) * 0.5
        scale = self.tensors[f"{block}.layer_scale2.lambda1"]
        return self._linear(gelu, f"{block}.mlp.fc2", in_int8, scale)

    def _linear(self, x: Value, name: str, in_int8: bool, scale: np.ndarray | float = 1) -> Value:
        """The `scale` of its output is folded into the weights."""
        weight, bias = self._layer(name)
        weight = np.multiply(weight.T, scale, order="C")
        return (int8.product(x, weight) if in_int8 else x @ weight) + bias * scale

    def _norm(self, x: Value, name: str) -> Value:
        return x.graph.node("LayerNormalization", x, *self._layer(name), axis=-1, epsilon=1e-6)

    def _layer(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]


def _resampling(old: int, new: int) -> np.ndarray:
    """(new, old): samples position embeddings along one side, as `transformers` does.

    That is without antialiasing, which fails badly below the grid used in training. So a smaller
    grid is a smooth reduction of the training grid.
    """
    count = max(new, _TRAINING_GRID)
    centres = (np.arange(count)[:, None] + 0.5) * old / count - 0.5
    places = np.arange(-2, old + 2)
    matrix = _cubic(centres - places, -0.75) @ np.eye(old)[places.clip(0, old - 1)]
    if new < count:
        centres = (np.arange(new)[:, None] + 0.5) * count / new - 0.5
        smooth = _cubic((centres - np.arange(count)) * new / count, -0.5)
        matrix = smooth / smooth.sum(1, keepdims=True) @ matrix
    return matrix.astype(np.float32)


def _cubic(distances: np.ndarray, a: float) -> np.ndarray:
    """Keys's kernel for bicubic interpolation."""
    x = np.abs(distances)
    near, far = (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x**3 - 5 * x**2 + 8 * x - 4)
    return np.select([x <= 1, x < 2], [near, far])
