"""Tiny image files for the data tests. An image's red value says which one it is."""

import io
import json

import numpy as np
from PIL import Image


def solid(red, size=(8, 8)):
    return Image.new("RGB", size, (red, 100, 200))


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write_files(root, files):
    """`files` maps a path to bytes, to a red value, or to None for an empty folder."""
    for name, content in files.items():
        path = root / name
        (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if content is not None:
            path.write_bytes(encoded(solid(content)) if isinstance(content, int) else content)
    return root


def reds(items):
    return [(item.label, item.open().getpixel((0, 0))[0]) for item in items]


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def write_parquet(path, images, names=None, **columns):
    import pyarrow as pa
    import pyarrow.parquet as pq

    cells = [encoded(solid(image)) if isinstance(image, int) else image for image in images]
    table = pa.table({"img": [{"bytes": cell, "path": None} for cell in cells], **columns})
    if names:
        features = {list(columns)[-1]: {"_type": "ClassLabel", "names": names}}
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=2)
    return path


def write_video(path, frames, rate=10, codec="libx264", matrix=None, key_every=20, kind=None):
    """`frames` are RGB arrays."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", kind) as container:
        stream = container.add_stream(codec, rate=rate)
        stream.height, stream.width = frames[0].shape[:2]
        stream.codec_context.gop_size = key_every
        if codec == "libx264":
            stream.options = {"crf": "8", "sc_threshold": "0"}
        if codec == "mjpeg":
            stream.pix_fmt = "yuvj420p"
        if matrix:
            stream.set_display_matrix(matrix)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path
