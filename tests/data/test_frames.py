import io
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pictures import encoded, reds, solid, write_files, write_video
from PIL import Image

from everlearn.core.errors import InputError
from everlearn.data.frames import EVERY_FRAME, clips, drop_similar, video
from everlearn.data.images import BadImage
from everlearn.data.sources import find_images, open_source

pytest.importorskip("av")


def counter(number):
    """Eight stripes that spell a number in binary, which survives compression."""
    stripes = np.unpackbits(np.uint8(number)).repeat(16) * np.uint8(255)
    return np.ascontiguousarray(np.broadcast_to(stripes[None, :, None], (32, 128, 3)))


def number(item):
    return int(np.packbits(np.asarray(item.open())[16, 8::16, 0] > 128)[0])


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("v") / "cat/clip.mp4", [*map(counter, range(200))])


def test_frames_are_named_by_their_time(clip):
    items = open_source(clip.parent.parent).train
    assert (len(items), items[3].name, items[3].label) == (40, f"{clip}#t=1.50", "cat")
    assert [number(item) for item in items] == list(range(0, 200, 5))
    assert [number(item) for item in find_images(clip, fps=0.25)] == [0, 40, 80, 120, 160]
    every = find_images(clip, fps=EVERY_FRAME)
    assert len(every) == len(find_images(clip, fps=60)) == len({item.digest() for item in every})
    [named] = find_images(f"{clip}#t=1.50")
    assert (number(named), named.digest()) == (15, items[3].digest())
    assert number(pickle.loads(pickle.dumps(items[7]))) == 35


@pytest.mark.parametrize(
    ("name", "codec", "kind"),
    [
        *(
            (f"a.{ending}", "libx264", None)
            for ending in ("mp4", "mkv", "ts", "avi", "flv", "h264")
        ),
        ("a.avi", "mpeg4", None),
        ("a.mpg", "mpeg2video", None),
        ("a.asf", "wmv2", None),
        ("a.mjpg", "mjpeg", "mjpeg"),
        ("a.y4m", "rawvideo", None),
        ("bare.mp4", "libx264", "h264"),
        ("channel1.rec", "libx264", "mpegts"),
    ],
)
def test_any_order_gives_the_right_frame(tmp_path, name, codec, kind):
    path = write_video(tmp_path / name, [*map(counter, range(150))], 25, codec, kind=kind)
    items = list(enumerate(find_images(path, fps=25)))
    assert [number(item) for _, item in items] == list(range(150))
    for index, item in random.Random(0).sample(items, 15):
        assert number(item) == index


def test_reading_in_threads_does_not_start_again_for_each_frame(clip, monkeypatch):
    decoded = []

    def counting(file, start):
        for frame in video.play(file, start):
            decoded.append(1)
            yield frame

    monkeypatch.setitem(clips._PLAY, "video", counting)
    items = find_images(clip, fps=10)
    shuffled = [index ^ 3 for index in range(200)]  # as four threads might ask
    assert [number(items[index]) for index in shuffled] == shuffled
    assert len(decoded) == 200
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(number, items)) == list(range(200))


def test_a_bare_stream_keeps_its_rate_and_may_start_between_key_frames(tmp_path):
    path = write_video(tmp_path / "a.h264", [*map(counter, range(60))], 10)
    assert [number(item) for item in find_images(path, fps=0.5)] == [0, 20, 40]
    content = path.read_bytes()
    path.write_bytes(content[content.index(b"\0\0\0\1\x41") :])
    assert [number(item) for item in find_images(path, fps=1)] == [20, 30, 40, 50]


def test_a_video_of_any_name_is_found_in_a_class_folder(tmp_path):
    write_video(tmp_path / "cat/recording", [*map(counter, range(10))], kind="matroska")
    write_files(tmp_path, {"cat/notes.nfo": b"hello " * 500, "cat/a.bin": bytes(4000)})
    source = open_source(tmp_path)
    assert [number(item) for item in source.train] == [0, 5]
    assert number(find_images(source.train[1].name)[0]) == 5


@pytest.mark.parametrize(("a", "b"), [(1, 0), (0, 1), (-1, 0), (0, -1)])
@pytest.mark.parametrize("mirror", [1, -1])
def test_the_display_matrix_turns_and_mirrors(tmp_path, a, b, mirror):
    c, d = -b * mirror, a * mirror
    matrix = [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    frame = np.zeros((32, 64, 3), np.uint8)
    frame[:16, :16] = 255
    [item] = find_images(write_video(tmp_path / "a.mp4", [frame], matrix=matrix))
    shown = np.asarray(item.open())[..., 0]
    centre = np.argwhere(shown > 128).mean(0) - (np.array(shown.shape) - 1) / 2
    x, y = -24, -8  # from the middle; ISO 14496-12 moves it to (ax + cy, bx + dy)
    assert centre[::-1].tolist() == [a * x + c * y, b * x + d * y]


def test_a_video_in_an_archive_or_in_memory_has_the_same_frames(clip, tmp_path):
    upload = io.BytesIO(clip.read_bytes())
    upload.name = "upload.mp4"
    expected = [item.digest() for item in find_images(clip)]
    for source in (upload, shutil.make_archive(tmp_path / "a", "zip", clip.parent)):
        items = find_images(source)
        assert ([item.digest() for item in items], number(items[-1])) == (expected, 195)


def test_damaged_videos_and_playlists_are_one_bad_image_each(clip, tmp_path):
    playlist = f"ffconcat version 1.0\nfile {clip.name}\n".encode()
    shutil.copy(clip, tmp_path)
    write_files(
        tmp_path, {"cut.mp4": clip.read_bytes()[:3000], "list.avi": playlist, "no.mov": b""}
    )
    hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{clip}\n#EXT-X-ENDLIST\n".encode()
    write_files(tmp_path, {"a.m3u8": hls, "hls.ts": hls, "a.ffconcat": playlist})
    for name in ("cut.mp4", "list.avi", "no.mov", "a.m3u8", "hls.ts", "a.ffconcat"):
        [item] = find_images(tmp_path / name)
        with pytest.raises(BadImage, match=name):
            item.open()


def test_limits_and_videos_that_are_left_out(clip, tmp_path, monkeypatch):
    write_files(tmp_path, {"a/live.png": 1, "a/live.MOV": clip.read_bytes()})
    assert reds(open_source(tmp_path).train) == [("a", 1)]
    with pytest.raises(InputError, match="still images only"):
        open_source(clip.parent, frames=False)
    with pytest.raises(InputError, match="above 0"):
        find_images(clip, fps=0)
    monkeypatch.setattr(clips, "MAX_FRAMES", 10)
    with pytest.raises(InputError, match=r"clip\.mp4 gives 40 frames"):
        find_images(clip)
    monkeypatch.setattr(video, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"everlearn\[video\]"):
        find_images(clip)


def test_pages_and_animations(tmp_path, caplog):
    first, *others = [solid(red) for red in (10, 60, 110, 160)]
    files = {
        "a.tif": encoded(first, "TIFF", save_all=True, append_images=others),
        "b.gif": encoded(first, "GIF", save_all=True, append_images=others, duration=250),
    }
    write_files(tmp_path, files)
    pages = find_images(tmp_path / "a.tif")
    assert [red for _, red in reds(pages[::-1])] == [160, 110, 60, 10]
    assert reds(find_images(pages[2].name)) == [("", 110)] and pages[2].name.endswith("#page=3")
    assert pages[0].digest() == find_images(files["a.tif"])[0].digest() != pages[1].digest()
    frames = find_images(tmp_path / "b.gif", fps=2)
    assert [
        (item.name[-12:], red) for item, (_, red) in zip(frames, reds(frames), strict=True)
    ] == [
        ("b.gif#t=0.00", 10),
        ("b.gif#t=0.50", 110),
    ]
    assert reds(find_images(tmp_path / "b.gif")) == [("", 10)]
    assert "b.gif is an animation" in caplog.text


@pytest.mark.parametrize("kind", ["GIF", "TIFF"])
def test_too_many_frames_are_refused_and_not_cut_off(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(clips.tiff, "MAX_PAGES", 2)
    content = encoded(solid(10), kind, save_all=True, append_images=[solid(60), solid(110)])
    [item] = find_images(write_files(tmp_path, {f"a.{kind}": content}), fps=10)
    with pytest.raises(BadImage, match=f"a.{kind}: it is over the limit of 2"):
        item.open()


def test_only_frames_that_show_something_new_are_kept(tmp_path):
    noise = np.random.default_rng(0)
    scene = np.asarray(
        Image.fromarray(noise.integers(0, 200, (6, 8, 3), np.uint8)).resize((256, 192))
    )
    frames = [(scene + noise.integers(0, 12, scene.shape)).astype(np.uint8) for _ in range(12)]
    for frame in frames[4:8]:
        frame[100:112, 100:112] = 255  # a small part arrives, and leaves again
    items = find_images([write_video(tmp_path / "a.mp4", frames), solid(1), solid(1)], fps=10)
    assert [item.name[-6:] for item in drop_similar(items)] == [
        "t=0.00",
        "t=0.40",
        "mage 1",
        "mage 2",
    ]
