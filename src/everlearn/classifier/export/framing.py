"""The start of an exported graph: from photos to the square that the model reads."""

from typing import Any

import numpy as np
import onnx

from everlearn.classifier.reading import Box, Framing
from everlearn.encoders.close_up import ZOOM
from everlearn.encoders.dinov2 import PATCH
from everlearn.encoders.graph import Graph, Value
from everlearn.encoders.patches import LEAST_PIXELS, LEAST_SIDE, MOST_STRETCH, Detail, detail_inputs

IMAGES, PIXELS = "images", "pixels"

_NAME = "framing"
_BICUBIC = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1}


def add_framing(model: onnx.ModelProto, framing: Framing, resize: bool) -> None:
    """Make `images`, uint8 (batch, height, width, 3), the input of a graph that reads `pixels`."""
    graph = Graph(_NAME)
    sides = ("height", "width") if resize else (framing.size, framing.size)
    images = graph.input(IMAGES, [1 if framing.detail else "batch", *sides, 3], np.uint8)
    if resize and framing.crop:
        images = _cropped(images, framing.crop)
    # TensorRT takes uint8 only straight into a Cast.
    pixels = images.cast(np.float32).transpose(0, 3, 1, 2)
    if framing.detail:
        tiled = _whole_patches(pixels, framing.detail)
        enlarged = [graph.node("Mul", side, ZOOM) for side in tiled]
        for name, size in zip(Detail._fields, (tiled, enlarged), strict=True):
            graph.output(name, _resized(pixels, *size), [1, 3, "height", "width"])
    if resize:
        pixels = _resized(pixels, [framing.size], [framing.size])
    graph.output(PIXELS, pixels, ["batch", 3, framing.size, framing.size])

    start = graph.model().graph
    for position, node in enumerate(start.node):
        model.graph.node.insert(position, node)
    model.graph.initializer.extend(start.initializer)
    del model.graph.input[:]
    model.graph.input.extend(start.input)


def for_framed_images(content: bytes, framing: Framing) -> bytes:
    """The graph for images that are framed already, which it must not frame a second time."""
    if not framing.crop and not framing.detail:
        return content
    model = onnx.load_from_string(content)
    for field in (model.graph.node, model.graph.initializer):
        for position in reversed(range(len(field))):
            if field[position].name.startswith(f"{_NAME}/"):
                del field[position]
    if framing.detail:
        graph = Graph(_NAME)
        graph.input(PIXELS, [1, 3, framing.size, framing.size])
        detail_inputs(graph)
        del model.graph.input[:]
        model.graph.input.extend(graph.inputs)
    else:
        add_framing(model, Framing(framing.size), resize=False)
    return bytes(model.SerializeToString())


def _whole_patches(pixels: Value, size: int) -> list[Value]:
    """The height and the width that `encoders.patches.in_patches` resizes to."""
    graph = pixels.graph
    height, width = (
        graph.node("Shape", pixels, start=axis, end=axis + 1).cast(np.float64) for axis in (2, 3)
    )
    side = graph.node("Div", (width * height).sqrt(), np.float64(LEAST_PIXELS))
    side = graph.node("Clip", side, *np.array([LEAST_SIDE, size // PATCH], np.float64))
    stretch = (width / height).sqrt()
    stretch = graph.node("Clip", stretch, *np.array([1 / MOST_STRETCH, MOST_STRETCH]))
    counts = (graph.node("Round", each).cast(np.int64) for each in (side / stretch, side * stretch))
    return [graph.node("Mul", count, PATCH) for count in counts]


def _cropped(images: Value, crop: Box) -> Value:
    graph = images.graph
    left, top, right, bottom = crop
    for axis, span in ((1, (top, bottom)), (2, (left, right))):
        edges = graph.constant(np.array(span, np.float64))
        if max(crop) <= 1:
            edges *= graph.node("Shape", images, start=axis, end=axis + 1).cast(np.float64)
        edges = graph.node("Round", edges).cast(np.int64)
        start, end = (graph.node("Gather", edges, place) for place in (0, 1))
        # Slice would quietly cut a box down to a smaller image. Gather raises an error.
        images = graph.node("Gather", images, graph.node("Range", start, end, 1), axis=axis)
    return images


def _resized(pixels: Value, height: Any, width: Any) -> Value:
    """As Pillow does it: across, then down, rounding to whole pixel values after each."""
    graph = pixels.graph
    for axis, length in ((3, width), (2, height)):
        pixels = graph.node("Resize", pixels, None, None, length, axes=[axis], **_BICUBIC)
        pixels = graph.node("Clip", graph.node("Round", pixels), 0.0, 255.0)
    return pixels
