import base64
import hashlib
import io
import itertools
import os
import socketserver
import threading
import time
import traceback
import urllib.request
from contextlib import closing
from types import SimpleNamespace

import pytest
from cameras import as_jpeg, free_port, scene, send_mjpeg, until, web_server, write_clip
from PIL import Image

from everlearn import InputError
from everlearn.live.addresses import Address
from everlearn.live.sources import open_source, streams
from everlearn.live.sources.base import Lost, Refused
from everlearn.live.sources.files import Folder

PICTURE = as_jpeg(scene("open"))


def frames_of(text, fps=100):
    return closing(open_source(str(text)).source.frames(fps, threading.Event()))


def test_a_password_from_the_environment_may_have_any_character(monkeypatch):
    monkeypatch.setenv("WORD", "a@b/c#d?e %41")
    monkeypatch.setenv("WHOLE", "rtsp://me:${WORD}@cam:554/one?pw=${WORD}")
    address = Address.parse("${WHOLE}", "a camera", ["rtsp"])
    escaped = "a%40b%2Fc%23d%3Fe%20%2541"
    assert (address.user, address.password) == ("me", "a@b/c#d?e %41")
    assert address.url(with_login=True) == f"rtsp://me:{escaped}@cam:554/one?pw={escaped}"
    assert (str(address), repr(address)) == ("rtsp://cam:554", "Address()")


@pytest.mark.parametrize(
    "text",
    [
        "http://me:hunter2@cam/one",
        "http://me:hun@hunter2@cam/one",
        "http://cam/snap?user=me&password=hunter2",
        "http://cam/hunter2",
        "door=http://cam/user=me&password=hunter2",
        "${WHOLE}",
        "door=${WHOLE}",
    ],
)
def test_only_the_host_is_shown(text, monkeypatch):
    monkeypatch.setenv("WHOLE", "http://me:hunter2@cam/one")
    found = open_source(text)
    assert found.shown == "http://cam"
    assert found.name == "door" if text.startswith("door") else found.name.startswith("cam-")


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://me:hunter2/x@cam/one",
        "rtsp://me:12#hunter2@cam/one",
        "rtsp://me:a@hunter2?b@cam/one",
        "rtsp://me:[hunter2@cam/one",
        "rtsp://me:hunter2/one",
        "rtsp:/me:hunter2@cam/one",
        "rstp://me:hunter2@cam/one",
        "me:hunter2@cam/one",
        "cam/snap?password=hunter2",
        "rtsp://me:${NOT_SET_ANYWHERE}@cam/hunter2",
    ],
)
def test_a_mistyped_address_is_refused_without_being_repeated(text):
    with pytest.raises(InputError) as caught:
        open_source(text)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_recorders_channels_differ_in_name_and_a_new_password_does_not():
    queries = ("channel=1&password=a", "channel=1&password=b", "channel=2&password=a")
    names = [open_source(f"http://recorder/snap?{query}").name for query in queries]
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_an_absent_camera_is_lost_without_its_address(scheme):
    pytest.importorskip("av")
    address = f"{scheme}://me:hunter2@127.0.0.1:{free_port()}/hunter2"
    with frames_of(address) as frames, pytest.raises(Lost) as caught:
        next(frames)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (b"RTSP/1.0 404 Not Found", "Check the path"),
        (b"RTSP/1.0 400 Bad Request", "Check the path"),
        (b"RTSP/1.0 200 OK", "Check its address"),  # without a description of any stream
    ],
)
def test_a_wrong_rtsp_address_says_what_to_check(answer, advice):
    pytest.importorskip("av")

    class Camera(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                if line.startswith(b"CSeq"):
                    self.wfile.write(answer + b"\r\n" + line + b"\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"rtsp://127.0.0.1:{server.server_address[1]}/dor"
        with frames_of(address) as frames, pytest.raises(Lost, match=advice):
            next(frames)


def basic(request):
    if request.headers["Authorization"] == f"Basic {base64.b64encode(b'me:a@b').decode()}":
        return request.reply(body=PICTURE, Content_Type="image/jpeg")
    return request.reply(401, WWW_Authenticate='Basic realm="cam"')


def digest(request):
    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    fields = urllib.request.parse_http_list(request.headers.get("Authorization", "")[7:])
    given = urllib.request.parse_keqv_list(fields).get("response")
    if given == md5(md5("me", "cam", "a@b"), "once", md5("GET", request.path)):
        return request.reply(body=PICTURE, Content_Type="image/jpeg")
    return request.reply(401, WWW_Authenticate='Digest realm="cam", nonce="once"')


@pytest.mark.parametrize("camera", [basic, digest])
def test_snapshots_behind_a_password(camera):
    with web_server(camera) as place:
        with frames_of(f"http://me:a%40b@{place}/snap?size=big") as frames:
            assert [frame.load() for frame in itertools.islice(frames, 8)] == [PICTURE] * 8
        with frames_of(f"http://me:wrong@{place}/snap") as frames, pytest.raises(Refused):
            next(frames)


def test_a_camera_that_redirects_does_not_pass_the_password_on():
    with (
        web_server(basic) as other,
        web_server(lambda request: request.reply(302, Location=f"http://{other}/")) as place,
        frames_of(f"http://me:a%40b@{place}/snap") as frames,
        pytest.raises(Refused),
    ):
        next(frames)


def test_a_slow_reader_gets_the_latest_frame_of_mjpeg():
    pytest.importorskip("av")
    go_on, sent, finish = threading.Event(), threading.Event(), threading.Event()

    def files():
        while not go_on.is_set():
            yield as_jpeg(Image.new("RGB", (1, 8)))
        yield from (as_jpeg(Image.new("RGB", (width, 8))) for width in range(2, 201))
        sent.set()
        finish.wait(30)

    with (
        web_server(lambda request: send_mjpeg(request, files(), 0.001)) as place,
        frames_of(f"http://{place}/stream") as frames,
    ):
        next(frames)
        go_on.set()
        until(sent.is_set)
        widths = [0]
        while widths[-1] < 200:
            time.sleep(0.1)
            widths.append(Image.open(io.BytesIO(next(frames).load())).width)
        assert len(widths) < 20
        finish.set()
        with pytest.raises(Lost):
            next(frames)


def test_a_decoder_that_is_too_slow_skips_ahead(monkeypatch):
    pytest.importorskip("av")
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(streams, "time", clock)

    def packets():
        """Ten a second, and each takes three times that long to decode."""
        for number in range(1000):

            def decode(sent=number / 10):
                clock.now += 0.3
                return [SimpleNamespace(sent=sent, is_corrupt=False)]

            clock.now = max(clock.now, number / 10)
            yield SimpleNamespace(
                dts=number, time_base=0.1, is_keyframe=number % 20 == 0, decode=decode
            )

    delays = [clock.now - frame.sent for frame in streams.keeping_up(packets())]
    assert len(delays) > 200
    assert max(delays) < 1.5


def test_a_video_is_read_by_its_own_clock(tmp_path):
    clip = write_clip(tmp_path / "a=b.mp4", [scene("open", (32, 32))] * 30, fps=15)
    with frames_of(clip, fps=2) as frames:
        assert [frame.time for frame in frames] == [0, 0.53, 1, 1.53]
    with frames_of(clip, fps=15) as frames:
        assert len(list(frames)) == 30


def test_a_folder_gives_its_newest_picture_and_then_each_arrival_once(tmp_path):
    def arrive(name):
        time.sleep(0.02)  # file times are coarse
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(PICTURE)
        os.utime(tmp_path / name, (0, 0))  # as a camera without a clock would

    def arrivals(count):
        paths = (frame.path for frame in itertools.islice(frames, 3000) if frame.path)
        return [os.path.relpath(path, tmp_path) for path in itertools.islice(paths, count)]

    arrive("z.jpg")
    arrive("y.jpg")
    with frames_of(tmp_path) as frames:
        assert arrivals(1) == ["y.jpg"]
        for name in ("c.jpg", ".hidden.jpg", "d.jpg.part", "monday/b.JPG", "y.jpg"):
            arrive(name)
        assert arrivals(3) == ["c.jpg", "monday/b.JPG", "y.jpg"]
        assert not any(frame.load for frame in itertools.islice(frames, 30))


def test_a_picture_that_is_replaced_before_every_look_is_read_when_whole(tmp_path):
    def look(content):
        time.sleep(0.02)  # file times are coarse
        (tmp_path / "latest.jpg").write_bytes(content)
        loads = folder._arrivals().values()
        (tmp_path / "latest.jpg").write_bytes(b"")
        return [load() for load in loads]

    folder, half = Folder(tmp_path), PICTURE[: len(PICTURE) * 3 // 4]
    seen = [look(content) for content in (PICTURE, PICTURE, half, PICTURE, PICTURE)]
    assert seen == [[], [PICTURE], [], [PICTURE], [PICTURE]]


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_a_wrong_password_is_tried_once(scheme):
    logins = []

    def camera(request):
        logins.append("Authorization" in request.headers)
        challenge = f'{scheme} realm="cam", qop="auth", nonce="n{len(logins)}"'
        request.reply(401, WWW_Authenticate=challenge)

    with (
        web_server(camera) as place,
        frames_of(f"http://me:wrong@{place}/snap") as frames,
        pytest.raises(Refused),
    ):
        next(frames)
    assert logins == [False, True]
