import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pictures import distance, encoded, solid
from PIL import Image

from everlearn.data.images import BadImage, decode, to_pixels

# Four differently coloured corners, wider than high, so that no turn or flip goes unnoticed.
CORNERS = np.array([[[220, 30, 30], [30, 220, 30]], [[30, 30, 220], [220, 220, 30]]], np.uint8)
SCENE = CORNERS.repeat(16, 0).repeat(32, 1)
# How a camera stores the scene under each EXIF orientation.
STORED = {
    1: SCENE,
    2: SCENE[:, ::-1],
    3: SCENE[::-1, ::-1],
    4: SCENE[::-1],
    5: SCENE.transpose(1, 0, 2),
    6: np.rot90(SCENE),
    7: SCENE[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(SCENE, -1),
}


def photo(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = Image.fromarray(np.ascontiguousarray(STORED[orientation]))
    if format == "HEIF":
        pillow_heif.register_heif_opener()
    return encoded(image, format, exif=exif.tobytes())


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_all_eight_orientations_come_out_upright(format):
    for orientation in STORED:
        image = decode(photo(orientation, format))
        assert image.size == (64, 32)
        assert distance(image, SCENE) < 8
        assert distance(decode(image), image) == 0, "turned a second time"


def test_an_open_pil_image_is_turned_but_left_as_it_was(tmp_path):
    (tmp_path / "a.jpg").write_bytes(photo(6, "JPEG"))
    with Image.open(tmp_path / "a.jpg") as opened, ThreadPoolExecutor(4) as pool:
        images = list(pool.map(lambda _: decode(opened, at_least=4), range(8)))
        assert opened.size == (32, 64)
    assert all(distance(image, SCENE) < 8 for image in images)


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("RGB", "BMP"),
        ("P", "GIF"),
        ("P", "PNG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("RGBA", "PNG"),
    ],
)
def test_colour_survives(mode, format):
    image = Image.fromarray(SCENE)
    image = image.quantize() if mode == "P" else image.convert(mode)
    assert distance(decode(encoded(image, format)), SCENE) < 3


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bit_grey_equals_its_eight_bit_twin(format):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    for twin in (ramp, ramp.astype(np.uint16) * 257):
        assert distance(decode(encoded(Image.fromarray(twin), format)), np.dstack([ramp] * 3)) == 0


def test_a_damaged_colour_profile_or_exif_block_does_not_lose_the_picture():
    image = Image.fromarray(SCENE).convert("CMYK")
    data = encoded(image, "JPEG", icc_profile=b"junk", exif=b"Exif\0\0junk")
    assert distance(decode(data), SCENE) < 3


def test_transparency_shows_white():
    palette = Image.new("P", (2, 2), 0)
    assert decode(encoded(palette, "GIF", transparency=0)).getpixel((0, 0)) == (255, 255, 255)
    assert decode(Image.new("LA", (1, 1), (0, 0))).getpixel((0, 0)) == (255, 255, 255)
    assert decode(Image.new("RGBA", (1, 1), (255, 0, 0, 51))).getpixel((0, 0)) == (255, 204, 204)


def test_arrays_and_tensors_in_their_usual_forms():
    tensor = torch.from_numpy(SCENE).permute(2, 0, 1)
    forms = [SCENE, SCENE / 255, SCENE.astype(np.float32), SCENE.astype(np.int64), tensor]
    forms += [SCENE.astype(np.uint16) * 257, tensor.numpy(), (tensor / 255).requires_grad_()]
    for form in forms:
        assert distance(decode(form), SCENE) == 0
    assert decode(np.ones((5, 7), bool)).getpixel((6, 4)) == (255, 255, 255)
    assert decode(torch.zeros(3, 5, 4)).size == (4, 5)
    assert decode(np.zeros((3, 5, 4), np.uint8)).size == (5, 3)


def test_a_large_jpeg_is_decoded_smaller_but_never_too_small():
    data = encoded(solid(50, (1600, 1200)), "JPEG")
    assert decode(data, at_least=150).size == (200, 150)
    assert decode(data, at_least=151).size == (400, 300)
    assert decode(data).size == (1600, 1200)


def claims_size(width, height):
    data = bytearray(encoded(solid(0)))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not a JPEG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "not a JPEG"),
        (encoded(solid(0), "PCX"), "not a JPEG"),
        (photo(1, "JPEG")[:-60], "damaged"),
        (claims_size(20_000, 20_000), "20000 x 20000 pixels is over the limit"),
        (np.full((4, 4, 3), -1.8), "normalised"),
        (np.full((4, 4, 3), np.nan), "nan"),
        (np.zeros((2, 8, 8, 3), np.uint8), "not one image"),
        (np.zeros((0, 8, 3), np.uint8), "no pixels"),
        (None, "not NoneType"),
    ],
    ids=range(11),
)
def test_bad_images_are_refused_with_the_reason(data, reason):
    with pytest.raises(BadImage, match=reason):
        decode(data)


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP"]), st.floats(0, 0.99), st.integers(0, 255))
def test_damage_gives_an_image_or_bad_image(format, where, byte):
    data = bytearray(encoded(Image.fromarray(SCENE), format))
    data[int(where * len(data))] = byte
    try:
        assert decode(data).mode == "RGB"
    except BadImage as error:
        assert str(error)


def test_to_pixels_puts_channels_first_and_keeps_a_fitting_image_exact():
    noise = np.random.default_rng(0).integers(0, 256, (5, 5, 3), np.uint8)
    assert np.array_equal(to_pixels(decode(noise), 5), noise.transpose(2, 0, 1))
    squashed = to_pixels(decode(SCENE), 8)
    assert squashed.shape == (3, 8, 8)
    assert squashed[:, 0, -1].tolist() == [30, 220, 30]


def test_real_files(real_data):
    images = {path.stem: decode(path) for path in (real_data / "image-formats").iterdir()}
    assert {image.mode for image in images.values()} == {"RGB"}
    assert distance(images["Landscape_1"], images["Landscape_3"]) < 5
    assert distance(images["Landscape_1"], images["Landscape_6"]) < 5
    assert distance(images["pil_sample_cmyk"], images["pil_sample_rgb"]) < 6
    assert len(np.unique(images["basn0g16"])) > 100
