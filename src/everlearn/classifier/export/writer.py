"""A model as one ONNX file that takes photos of any size, and holds its class names."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, helper
from PIL import Image

from everlearn.classifier.export.exported import (
    FORMAT_VERSION,
    VERSION_WITHOUT_INSPECTION,
    look_with,
)
from everlearn.classifier.export.framing import add_framing, for_framed_images
from everlearn.classifier.inspection.inspector import Inspector
from everlearn.classifier.predicting import Predictor
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import replacing
from everlearn.encoders.patches import in_patches
from everlearn.encoders.session import Session

TOLERANCE = 1e-4


def write_onnx(
    path: Path,
    graph: ModelProto,
    predictor: Predictor,
    info: Mapping[str, Any],
    resize: bool = True,
) -> None:
    """Write `graph`, which takes "pixels", if it agrees with `predictor`. The graph is changed.

    `info` is the classifier's. Without `resize`, the file takes images that are already cropped
    and of its input size.
    """
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The name of an ONNX file must end in .onnx, unlike {path}.")
    framing = predictor.framing
    if framing.detail and not resize:
        raise InputError("An inspecting model resizes each image its own way. Export it whole.")
    attributes = (each for node in graph.graph.node for each in node.attribute)
    if not resize and any(each.name == "antialias" and each.i for each in attributes):
        raise InputError(
            "This model's backbone resizes images itself. For an export without a resize, teach a "
            "model whose data.size equals its model.input_size."
        )
    settings = {key: value for key, value in info["settings"].items() if "_weights" not in key}
    properties = {
        "format_version": FORMAT_VERSION if framing.detail else VERSION_WITHOUT_INSPECTION,
        "classes": list(info["classes"]),
        "unknown_threshold": info["unknown_threshold"],
        "confidence_threshold": info["confidence_threshold"],
        "input_size": framing.size,
        "crop": framing.crop,
        "white_level": framing.white,
        "resizes": resize,
        "info": {**info, "settings": settings},  # without the paths of this computer
    }
    helper.set_model_props(graph, {key: json.dumps(value) for key, value in properties.items()})
    add_framing(graph, framing, resize)
    content = _serialised(graph)
    _check(Session(for_framed_images(content, framing)), predictor)
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def joined(first: ModelProto, second: ModelProto) -> ModelProto:
    """`first`, with `second` added to read its outputs. Their inner names must differ."""
    graph, passed = first.graph, {each.name for each in first.graph.output}
    graph.node.extend(second.graph.node)
    graph.initializer.extend(second.graph.initializer)
    graph.input.extend(each for each in second.graph.input if each.name not in passed)
    del graph.output[:]
    graph.output.extend(second.graph.output)
    return first


def _serialised(graph: ModelProto) -> bytes:
    if sum(len(each.raw_data) for each in graph.graph.initializer) > onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError("The model is over 2 GB, which is the most that an ONNX file can hold.")
    return bytes(graph.SerializeToString())


def _check(session: Session, predictor: Predictor) -> None:
    size = predictor.framing.size
    blobs = np.random.default_rng(0).integers(0, 256, (3, 6, 6, 3), np.uint8)
    images = np.array([Image.fromarray(each).resize((size, size)) for each in blobs])
    pixels = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    found: list[Any]
    wanted: list[Any]
    if isinstance(predictor, Inspector):
        inputs = pixels[0], in_patches(Image.fromarray(images[0, : size // 2]), size)
        ours, theirs = look_with(session, *inputs), predictor.look(*inputs)
        found = [*ours.scores, ours.anomaly]
        wanted = [*theirs.scores, theirs.anomaly]
    else:
        found, wanted = [*session.run(images)], [*predictor.score(pixels)]
    for name, exported, own in zip(session.outputs, found, wanted, strict=False):
        if not (gap := np.abs(np.subtract(exported, own)).max()) <= TOLERANCE:
            raise EverlearnError(
                f"The export and the model differ by {gap:.1e} in {name}, so nothing was written."
            )
