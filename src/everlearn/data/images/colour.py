"""Colours as a viewer shows them on an sRGB screen, through Pillow's and FFmpeg's conversions."""

import io
import re
import threading
from functools import lru_cache
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from everlearn.data.images.limits import BadImage

# Numbers of ITU-T H.273, by which video, HEIC, AVIF and PNG state their colours.
_BT709, _UNSPECIFIED, _BT2020, _SRGB = 1, 2, 9, 13
_WIDE_PRIMARIES = (_BT2020, 11, 12)  # and two kinds of P3
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_CODES = re.compile(rb"colrnclx\x00(.)\x00(.)|\x00\x00\x00\x04cICP(.)(.)", re.DOTALL)

_graph_lock = threading.Lock()


def to_srgb(image: Image.Image, tags: dict[Any, Any]) -> Image.Image:
    """RGB, with any transparency laid on white. `tags` may hold a profile or colour codes."""
    opacity = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA") else "RGBA")
        opacity = image.getchannel("A")
    mode = "L" if image.mode in ("L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
    colours = image if image.mode == mode else image.convert(mode)
    profile = tags.get("icc_profile")
    if isinstance(profile, bytes) and profile:
        transform = _from_profile(profile, mode)
        colours = transform.apply(colours) if transform else colours
    elif (codes := tags.get("colour_codes")) and _differs_from_srgb(*codes):
        colours = _from_codes(colours.convert("RGB"), *codes)
    if colours is not image:
        colours.info = {}  # or decoding the result would convert it again
    if opacity is not None:
        white = Image.new("RGB", image.size, "white")
        return Image.composite(colours.convert("RGB"), white, opacity)
    return colours if colours.mode == "RGB" else colours.convert("RGB")


def stated_codes(content: bytes) -> tuple[int, int] | None:
    """The primaries and the transfer function in the header of a HEIC, AVIF or PNG file."""
    found = _CODES.search(content, 0, 2**16)
    return (ord(found[1] or found[3]), ord(found[2] or found[4])) if found else None


def frame_to_srgb(frame: Any) -> Image.Image:
    """A PyAV frame. HDR's reference white becomes white, and brighter highlights are cut off."""
    if not _differs_from_srgb(frame.color_primaries, frame.color_trc):
        return frame.to_image()
    if frame.color_primaries == _UNSPECIFIED:
        frame.color_primaries = _BT2020
    if frame.color_trc not in _HDR_TRANSFERS:  # as all other video is taken
        frame.color_trc = _SRGB
    with _graph_lock:
        graph = _graph(
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
            f":colorspace={frame.colorspace}:range={frame.color_range}",
            (frame.color_primaries, frame.color_trc),
        )
        graph.push(frame)
        return graph.pull().to_image()


@lru_cache(maxsize=32)
def _from_profile(profile: bytes, mode: str) -> Any:
    """None for a damaged profile, and for the many spellings of sRGB, which change nothing."""
    from PIL import ImageCms

    try:
        screen = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), screen, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    values = list(product(range(0, 256, 51), repeat=Image.getmodebands(mode)))
    chart = Image.frombytes(mode, (len(values), 1), np.array(values, np.uint8).tobytes())
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > 3 else None


def _differs_from_srgb(primaries: int, transfer: int) -> bool:
    return primaries in _WIDE_PRIMARIES or transfer in _HDR_TRANSFERS


def _from_codes(image: Image.Image, primaries: int, transfer: int) -> Image.Image:
    if not find_spec("av"):
        raise BadImage("its HDR or wide colours need FFmpeg: pip install 'everlearn[video]'")
    import av

    frame = av.VideoFrame.from_image(image)
    frame.color_primaries, frame.color_trc = primaries, transfer
    return frame_to_srgb(frame)


@lru_cache(maxsize=4)
def _graph(source: str, codes: tuple[int, int]) -> Any:
    """Kept for each kind of frame, because FFmpeg takes seconds to fill its colour table."""
    from av.filter import Graph

    graph = Graph()
    target = f"out_primaries={_BT709}:out_transfer={_SRGB}:intent=relative_colorimetric"
    graph.link_nodes(
        graph.add("buffer", source),
        graph.add("scale", target),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph
