"""Expected values follow from the standards' formulas."""

import io
import struct

import numpy as np
import pytest
import tifffile
from pictures import distance, encoded
from PIL import Image, ImageCms

from everlearn.data.images import decode
from everlearn.data.sources import find_images

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# The same profile with its red and green swapped, so stored red is shown as green.
SWAPPED = SRGB.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
STORED, SHOWN = (200, 40, 90), (40, 200, 90)


def flat(colour, mode="RGB"):
    image = Image.new("RGB", (16, 16), colour)
    return image.quantize() if mode == "P" else image.convert(mode)


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("RGB", "JPEG"),
        ("RGB", "WEBP"),
        ("RGB", "TIFF"),
        ("RGB", "AVIF"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
    ],
)
def test_a_profile_is_applied_once(mode, format):
    image = decode(encoded(flat(STORED, mode), format, icc_profile=SWAPPED))
    assert distance(image, flat(SHOWN)) < 2
    assert distance(decode(image), image) == 0


def test_a_sixteen_bit_tiffs_profile_is_applied():
    values = np.asarray(flat(STORED)).astype(np.uint16) * 257
    tifffile.imwrite(file := io.BytesIO(), values, photometric="rgb", iccprofile=SWAPPED)
    assert distance(decode(file.getvalue()), flat(SHOWN)) < 2


@pytest.mark.parametrize("profile", [SRGB, b"junk"], ids=["sRGB", "damaged"])
def test_some_profiles_change_no_pixel(profile):
    noise = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    assert distance(decode(encoded(Image.fromarray(noise), icc_profile=profile)), noise) == 0


# Linear BT.2020 from linear sRGB (ITU-R BT.2087), and an orange of sRGB (200, 120, 60).
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
ORANGE = np.array([200, 120, 60])
NITS = 203 * TO_BT2020 @ ((ORANGE / 255 + 0.055) / 1.055) ** 2.4
LUMA = np.array([0.2627, 0.678, 0.0593])


def pq(nits):
    y = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * y) / (1 + 18.6875 * y)) ** 78.84375


def hlg(nits):
    scene = nits / 1000 * (nits @ LUMA / 1000) ** (-1 / 6)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def test_hlg_video_shows_the_colour_of_its_sdr_twin(tmp_path):
    av = pytest.importorskip("av")
    red, _, blue = signal = hlg(NITS)
    y = signal @ LUMA
    codes = 64 + 876 * y, 512 + 896 * (blue - y) / 1.8814, 512 + 896 * (red - y) / 1.4746
    frame = av.VideoFrame(16, 16, "yuv420p10le")
    for plane, code in zip(frame.planes, codes, strict=True):
        plane.update(struct.pack("<H", round(code)) * (plane.buffer_size // 2))
    with av.open(tmp_path / "a.mkv", "w") as file:
        stream = file.add_stream("ffv1", rate=1, width=16, height=16, pix_fmt="yuv420p10le")
        tags = stream.codec_context
        tags.color_primaries, tags.color_trc, tags.colorspace, tags.color_range = 9, 18, 9, 1
        file.mux(stream.encode(frame) + stream.encode())
    [item] = find_images(tmp_path / "a.mkv")
    assert distance(item.open(), ORANGE) < 6


def test_a_cameras_pq_photo_shows_the_colour_of_its_sdr_twin():
    pytest.importorskip("av")
    heif = pytest.importorskip("pillow_heif").from_pillow(
        flat(tuple(round(v) for v in 255 * pq(NITS)))
    )
    heif.save(file := io.BytesIO(), quality=95, color_primaries=9, transfer_characteristics=16)
    assert distance(decode(file.getvalue()), ORANGE) < 6
