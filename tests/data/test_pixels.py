"""Scientific images, and files that decoders refuse although they are whole."""

import io
import pickle
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from pictures import distance, encoded, solid, write_files
from PIL import Image, PngImagePlugin

from everlearn.data.images import BadImage, TooBright, decode, formats
from everlearn.data.items import choose_white
from everlearn.data.sources import find_images

GREY = np.add.outer(np.arange(40) * 3, np.arange(64) * 2).astype(np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
UNIT = GREY / 255
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}  # as GDAL writes them


def tiff(values, tags=(), **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, extratags=[(*tag, False) for tag in tags], **options)
    return buffer.getvalue()


def with_pixel(values, value):
    values = values.astype(np.float32)
    values[20, 20] = value
    return values


def u16(values):
    return np.rint(values).astype(np.uint16)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (tiff(u16(UNIT * 4095), [(281, "H", 1, 4095)]), GREY),
        (tiff(u16(UNIT * 65535), byteorder=">"), GREY),
        (tiff(u16(UNIT * 30000), [(281, "H", 1, 28588)]), UNIT * 30000 / 257),  # only a statistic
        (tiff(u16(65535 - UNIT * 65535), photometric="miniswhite"), GREY),
        (tiff(255 - GREY, photometric="miniswhite"), GREY),
        (tiff((1 - UNIT).astype("f4"), photometric="miniswhite"), GREY),
        (tiff(UNIT), GREY),
        (tiff(UNIT.astype("f2")), GREY),
        (tiff(with_pixel(UNIT, 900)), GREY),
        (tiff(with_pixel(UNIT, np.nan)), GREY),
        (tiff((UNIT * 2 - 1).astype("f4"), [(340, "f", 1, -1.0), (341, "f", 1, 1.0)]), GREY),
        (tiff((COLOUR / 255).astype("f4"), photometric="rgb", compression="zlib"), COLOUR),
        (tiff(u16(COLOUR / 255 * 1023), [(281, "H", 1, 1023)], photometric="rgb"), COLOUR),
        (tiff(u16(np.rot90(COLOUR) * 257.0), [(274, "H", 1, 6)], photometric="rgb"), COLOUR),
        (tiff(u16(np.rot90(GREY) * 257.0), [(274, "H", 1, 6)]), GREY),
        (tiff(np.moveaxis(COLOUR / 255, 2, 0), photometric="rgb", planarconfig="separate"), COLOUR),
        (tiff(np.moveaxis(COLOUR, 2, 0), imagej=True, metadata={"axes": "CYX"}), COLOUR),
        (
            tiff(
                u16(np.moveaxis(COLOUR, 2, 0) * 257.0),
                ome=True,
                metadata={"axes": "CYX"},
                photometric="minisblack",
            ),
            COLOUR,
        ),
        (tiff(GREY, bigtiff=True), GREY),
        (tiff(GREY.astype("u4") * 0x01010101), GREY),
        (tiff(u16(UNIT * 65535), bigtiff=True, byteorder=">"), GREY),
        (tiff(UNIT.astype("f4"), byteorder=">", compression="zlib"), GREY),
        (tiff(GREY.astype("i2"), byteorder=">", compression="zlib"), GREY),
        (tiff(u16(np.moveaxis(COLOUR, 2, 0) * 257.0), **BANDS | {"planarconfig": 2}), COLOUR),
        (tiff(u16(COLOUR[..., :2] * 257.0), **BANDS), COLOUR * [1, 1, 0]),
        (tiff(COLOUR[..., :2], **BANDS), COLOUR * [1, 1, 0]),
        (tiff(u16(np.dstack([GREY * 257.0, GREY * 0 + 4095.0])), extrasamples=[2], **BANDS), GREY),
        (tiff(np.dstack([COLOUR / 255, GREY * 0]), photometric="rgb"), GREY * 0 + 255),
    ],
    ids=range(28),
)
def test_tiffs_follow_their_tags(content, expected):
    notes = []
    expected = np.dstack([expected] * 3) if expected.ndim == 2 else expected
    assert distance(decode(content, notes=notes), expected) < 0.5
    assert notes == []


def test_one_scale_for_all_images_keeps_their_brightness(tmp_path, caplog):
    files = {
        "bright.tif": tiff(u16(UNIT * 4095)),
        "dim.png": encoded(Image.fromarray(u16(UNIT * 800))),
    }
    items = find_images([write_files(tmp_path, files), u16(UNIT * 4095), UNIT, solid(9)])
    assert choose_white(items) == 4095
    assert choose_white(items[3:]) is None
    items = pickle.loads(pickle.dumps(items))
    means = [np.asarray(item.open(white=4095))[..., 0].mean() for item in items]
    assert means == pytest.approx([121.5, 121.5 * 800 / 4095, 121.5, 121.5, 9], abs=0.2)
    assert not caplog.text
    items[0].open()
    assert "bright.tif is nearly black" in caplog.text
    with pytest.raises(TooBright, match=r"bright\.tif: .* data\.white_level=4095"):
        items[0].open(white=1023)


def test_one_bright_image_among_many_dim_ones_sets_the_white_level():
    dim = [np.full((2, 2), 200, np.uint16)] * 600
    assert choose_white(find_images([dim[0], dim[0] * 10, *dim])) == 4095


def test_a_colour_png_keeps_all_of_a_cameras_twelve_bits():
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in u16(COLOUR / 255 * 4095))
    header = chunk(b"IHDR", struct.pack(">IIBB3x", 64, 40, 16, 2))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    assert distance(decode(png, white=4095), COLOUR) == 0


STARVED = """
import pathlib, resource, sys
import pillow_heif, PIL.AvifImagePlugin, PIL.WebPImagePlugin, PIL.TiffImagePlugin
from everlearn.core.errors import OutOfMemory
from everlearn.data.sources import find_images

items = find_images(sys.argv[1])
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
for megabytes in (8, 24, 48):
    resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, resource.RLIM_INFINITY))
    for item in items:
        try:
            item.open()
        except OutOfMemory as error:
            print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_a_lack_of_memory_is_never_taken_for_damage(tmp_path):
    image = solid(1, (3000, 3000))
    image.save(tmp_path / "a.jpg", progressive=True, subsampling=0)
    image.save(tmp_path / "a.png", compress_level=1)
    image.save(tmp_path / "a.webp", method=0)
    image.save(tmp_path / "a.tif", compression="tiff_lzw")
    printed = subprocess.check_output([sys.executable, "-c", STARVED, tmp_path], text=True)
    assert all(path.name in printed for path in tmp_path.iterdir())


def test_a_fourth_channel_is_not_lost_silently():
    notes, planes = [], np.stack([*np.moveaxis(COLOUR, 2, 0), GREY])
    content = tiff(planes, imagej=True, metadata={"axes": "CYX"})
    assert distance(decode(content, notes=notes), COLOUR) == 0
    assert notes == ["has 4 channels, and only the first three are used"]


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.float32(1 / 255)])
@pytest.mark.parametrize(
    ("count", "options"),
    [(4, {"photometric": "rgb", "extrasamples": [0]}), (4, BANDS), (13, BANDS)],
)
def test_a_satellites_further_bands_are_not_opacity(scale, count, options):
    notes, values = [], np.dstack([COLOUR, *[GREY] * (count - 3)]) * scale
    assert distance(decode(tiff(values, **options), notes=notes), COLOUR) < 0.5
    assert notes == [f"has {count} channels, and only the first three are used"]


def test_a_mask_of_zeros_and_ones_is_named_once_for_its_folder(tmp_path, caplog):
    mask = encoded(Image.fromarray(GREY // 128))
    for item in find_images(write_files(tmp_path, {"a.png": mask, "b.png": mask})):
        item.open()
    assert [record.message.count("a.png is nearly black") for record in caplog.records] == [1]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_is_damaged_only_if_pixels_are_missing(options):
    noise = np.random.default_rng(0)
    whole = encoded(
        Image.fromarray(noise.integers(0, 256, (64, 64, 3), np.uint8)), "JPEG", **options
    )
    for trailer in (b"", b"\xff", b"\0\0notes\xff\xc4\xff\xff" + noise.bytes(5000)):
        assert distance(decode(whole[:-2] + trailer), decode(whole)) == 0
    for missing in (20, 200):
        with pytest.raises(BadImage, match="damaged"):
            decode(whole[:-missing])


def test_avif_and_a_png_with_huge_metadata():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "x" * 2**21, zip=True)
    assert distance(decode(encoded(Image.fromarray(COLOUR), pnginfo=notes)), COLOUR) == 0
    assert distance(decode(encoded(Image.fromarray(COLOUR), "AVIF", speed=10)), COLOUR) < 3


def test_a_jpeg_over_the_pixel_limit_is_decoded_smaller(monkeypatch):
    monkeypatch.setattr(formats, "MAX_PIXELS", 10_000)
    assert decode(encoded(solid(1, (160, 120)), "JPEG")).size == (80, 60)
    with pytest.raises(BadImage, match="for one side"):
        decode(encoded(Image.new("1", (70_000, 1))))


def test_an_opened_image_decodes_like_its_path(tmp_path):
    pillow_heif.register_heif_opener()
    upright, turned = (
        b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 274, 3, 1, turn, 0, 0) for turn in (1, 3)
    )
    heic = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(COLOUR).rotate(180)).save(heic, exif=upright)
    files = {
        "exif alone.heic": heic.getvalue().replace(upright, turned),
        "turned.tif": tiff(np.rot90(COLOUR), [(274, "H", 1, 6)], photometric="rgb"),
        "ten bits.tif": tiff(u16(COLOUR / 255 * 1023), [(281, "H", 1, 1023)], photometric="rgb"),
    }
    for path in write_files(tmp_path, files).iterdir():
        with Image.open(path) as opened:
            assert distance(decode(opened), decode(path)) == 0
        assert distance(decode(path), COLOUR) < 4


def test_an_array_and_its_lossless_file_share_a_digest():
    array, file = find_images([COLOUR, encoded(Image.fromarray(COLOUR))])
    assert array.digest() == array.pixel_digest() == file.pixel_digest() != file.digest()


def test_the_documented_way_in_for_opencv_frames():
    bgr = np.ascontiguousarray(COLOUR[:, :, ::-1])
    [item] = find_images(bgr[:, :, ::-1])
    assert distance(item.open(), COLOUR) == 0
